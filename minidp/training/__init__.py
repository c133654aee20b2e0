"""Training a potential, and measuring its errors."""
