"""Moves a model to another opset, where every node keeps its exact meaning."""
