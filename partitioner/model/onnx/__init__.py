"""ONNX into and out of the graph."""
