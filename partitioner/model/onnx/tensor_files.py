"""Stores values other than weights, such as samples, as ONNX `TensorProto` files."""

from typing import Any

import numpy as np

from ..folder import Folder


def write_value(folder: Folder, value: Any) -> Any:
    """Store a value, and return plain data for `read_value`. In it, each tensor is the name of a file."""
    from onnx import numpy_helper

    if value is None:
        return None
    if isinstance(value, list):
        return [write_value(folder, item) for item in value]
    if isinstance(value, dict):
        return {"keys": np.array(list(value)).tolist(), "values": np.array(list(value.values())).tolist()}
    array = np.asarray(value)
    tensor = numpy_helper.from_array(array.astype(object) if array.dtype.kind in "US" else array)
    return folder.put("tensor", ".pb", tensor.SerializeToString())


def read_value(folder: Folder, stored: Any) -> Any:
    from onnx import TensorProto, numpy_helper

    if stored is None:
        return None
    if isinstance(stored, list):
        return [read_value(folder, item) for item in stored]
    if isinstance(stored, dict):
        return dict(zip(stored["keys"], stored["values"], strict=True))
    tensor = TensorProto.FromString(folder.locate(stored).read_bytes())
    tensor.ClearField("data_location")
    return numpy_helper.to_array(tensor)
