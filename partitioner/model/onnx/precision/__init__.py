"""Rewrites an ONNX model so that its float32 nodes compute in a half type."""
