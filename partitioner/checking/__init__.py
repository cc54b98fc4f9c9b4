"""Holding a plan's results against those of the unsplit model."""
