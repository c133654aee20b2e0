"""A whole family, as docs/architecture.md says to write one. The contract suite runs on it."""
