"""OpenVINO models: read into a graph, cut into submodels, and merged again. Imports openvino."""

from .merge import merge_openvino
from .read import read_openvino
from .source import OpenVinoSource

__all__ = ["OpenVinoSource", "merge_openvino", "read_openvino"]
