"""Replaces HETERO, with classes that have the interface of OpenVINO's. Importing this loads openvino."""

from .core import Core, compile_model
from .queue import AsyncInferQueue

__all__ = ["AsyncInferQueue", "Core", "compile_model"]
