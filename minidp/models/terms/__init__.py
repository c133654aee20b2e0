"""Terms that are added to a network's energy."""
