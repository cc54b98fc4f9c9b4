"""Asks devices what they support, and solves a problem into a plan."""
