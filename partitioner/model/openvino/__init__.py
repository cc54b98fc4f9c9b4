"""OpenVINO models: read into a graph, cut into submodels, and merged again. Its modules import openvino."""
