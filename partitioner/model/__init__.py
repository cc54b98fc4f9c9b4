"""Reads models into a graph, rewrites them and cuts submodels. Only this package knows their formats."""
