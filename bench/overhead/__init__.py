"""The overhead benchmark: what tfbelay costs when nothing goes wrong, and how that grows."""
