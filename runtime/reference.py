"""ONNX Runtime's CPU provider as the authority on single nodes, for planning."""

from typing import TYPE_CHECKING, Any

from .contract import Refusal

if TYPE_CHECKING:
    from onnx import ModelProto, TypeProto


def _session(model: "ModelProto") -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no base class.
        raise Refusal(str(error)) from error


def evaluate(model: "ModelProto") -> list[Any]:
    """The outputs of a model without inputs. Raises `Refusal` if it cannot run."""
    session = _session(model)
    try:
        return list(session.run(None, {}))
    except Exception as error:
        raise Refusal(str(error)) from error


def output_types(model: "ModelProto") -> dict[str, "TypeProto"]:
    """The types that the runtime infers for the tensor outputs of `model`. Nothing runs."""
    from onnx import TensorProto, helper

    found = {}
    for output in _session(model).get_outputs():
        if output.type.startswith("tensor("):
            code = TensorProto.DataType.Value(output.type[len("tensor(") : -1].upper())
            # The runtime shows a scalar and an unknown rank alike, so neither is claimed.
            found[output.name] = helper.make_tensor_type_proto(code, output.shape or None)
    return found
