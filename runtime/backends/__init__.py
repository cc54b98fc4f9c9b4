"""Holds the built-in plugins. `pyproject.toml` registers them as any other package registers its own."""
