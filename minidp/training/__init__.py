"""Training a potential."""
