"""Replaces ONNX Runtime's `InferenceSession`. Importing this loads onnxruntime.

The class extends ONNX Runtime's, and changes only the native object that its methods call.
"""

from .session import InferenceSession
from .takeover import take_over_sessions

__all__ = ["InferenceSession", "take_over_sessions"]
