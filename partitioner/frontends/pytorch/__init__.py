"""The front for PyTorch. Its modules import torch, so they are imported only once a caller has."""

import importlib.util

from ...core.errors import ModelError

if not importlib.util.find_spec("onnxscript"):
    raise ModelError(
        "A PyTorch model needs onnxscript, on which torch's exporter is built. "
        "Install partitioner with its extra 'torch'."
    )
