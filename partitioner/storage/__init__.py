"""Saved plans and exported models, which every later release opens."""
