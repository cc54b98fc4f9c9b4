"""Holds the passes, which complete a problem before it is solved. The driver lists them in order."""
