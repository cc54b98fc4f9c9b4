"""Half precision for a model or for a plan's devices, and placement under an accuracy bound."""
