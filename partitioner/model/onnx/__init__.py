"""Reads ONNX models into a graph, rewrites them, and cuts submodels from them."""
