"""Writes and opens saved plans and exported models, in a format that every later release opens."""
