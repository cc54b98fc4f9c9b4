"""Reads OpenVINO models into a graph, cuts submodels and merges them. Its modules import openvino."""
