"""Rewrite rules for ONNX models: the library of built-in rules, and the code that applies any rule."""
