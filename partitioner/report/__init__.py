"""Reports where each node went and why, and where a plan's results go wrong."""
