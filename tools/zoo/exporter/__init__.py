"""Exports the zoo's models. It runs in a virtual environment of its own, and imports nothing of ours."""
