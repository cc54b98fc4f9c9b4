"""Compares a plan's results with those of the unsplit model."""
