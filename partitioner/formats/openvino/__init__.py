"""OpenVINO models: read into a graph, cut into submodels, and merged again. Imports openvino."""

from .identity import fingerprint
from .merge import merge_openvino
from .read import read_openvino
from .source import OpenVinoSource

__all__ = ["OpenVinoSource", "fingerprint", "merge_openvino", "read_openvino"]
