"""The OpenVINO-shaped front: a drop-in for programs that use HETERO. Imports openvino."""

from .core import Core, compile_model
from .queue import AsyncInferQueue

__all__ = ["AsyncInferQueue", "Core", "compile_model"]
