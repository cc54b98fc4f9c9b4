"""Model formats: read into a Graph, cut into submodels."""
