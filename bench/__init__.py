"""tfbelay's benchmarks and demonstration. docs/benchmarks.md has the method and the figures."""
