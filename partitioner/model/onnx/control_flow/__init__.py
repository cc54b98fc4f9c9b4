"""Finds, resolves, unrolls, lowers and drives the If, Loop and Scan nodes of ONNX models."""
