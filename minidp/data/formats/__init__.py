"""One reader or writer in each file."""
