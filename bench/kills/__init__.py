"""The kill benchmark: stop real applies at seeded instants, and compare the disk with the state."""
