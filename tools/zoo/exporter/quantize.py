"""Quantises an image model by ONNX Runtime's recipe for QNN: uint16 activations and uint8 weights.

python -m exporter.quantize FLOAT.onnx MODEL.onnx
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

from .samples import picture


class _Pictures(CalibrationDataReader):
    """Eight pictures to find the value ranges on. The model's sample, of seed 0, is not among them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        (pixels,) = model.graph.input
        side = pixels.type.tensor_type.shape.dim[-1].dim_value
        self._feeds = ({pixels.name: picture(side, seed)} for seed in range(1, 9))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantize_for_qnn(source: str, target: str) -> None:
    pictures = _Pictures(onnx.load(source, load_external_data=False))
    with tempfile.TemporaryDirectory() as folder:
        prepared = str(Path(folder, "prepared.onnx"))
        source = prepared if qnn_preprocess_model(source, prepared) else source
        config = get_qnn_qdq_config(
            source, pictures, activation_type=QuantType.QUInt16, weight_type=QuantType.QUInt8
        )
        quantize(source, target, config)


if __name__ == "__main__":
    quantize_for_qnn(*sys.argv[1:])
