"""Compares a plan's results with those of the reference, which is the unsplit model."""
