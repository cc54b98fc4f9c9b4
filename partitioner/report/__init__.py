"""Where each node went, why, and where the numbers go wrong."""
