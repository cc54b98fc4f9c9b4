"""Write a checkpoint of the Llama family as an ONNX decoder with a KV cache, with numpy and onnx alone.

Inputs: `input_ids` and `position_ids` [batch, new], and `past_key_values.N.key` and `.value`
[batch, heads, past, size]. Outputs: `logits` of the last position, and `present.N.key` and `.value`.
"""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401 - lets numpy read bfloat16
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, TensorProto] = {}
        self.scope = ""

    def weight(self, name: str, array: np.ndarray) -> str:
        self.weights[name] = numpy_helper.from_array(np.ascontiguousarray(array), name)
        return name

    def ints(self, *numbers: int) -> str:
        return self.weight(f"ints{list(numbers)}", np.array(numbers, np.int64))

    def scalar(self, number: float) -> str:
        name = f"float[{number}]"
        self.weights[name] = numpy_helper.from_array(np.array(number, np.float32), name)
        return name

    def __call__(self, op: str, *inputs: str, output: str | None = None, **attributes: object) -> str:
        name = f"{self.scope}/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output or f"{name}:0"], name, **attributes))
        return self.nodes[-1].output[0]


def export(config_file: str, checkpoint_file: str, path: Path) -> None:
    """Write `path`, and the float32 weights beside it."""
    config = json.loads(Path(config_file).read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling") or config.get("attention_bias"):
        raise ValueError("Only plain Llama checkpoints can be written: no scaled positions, no biases.")
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size = config["hidden_size"] // heads
    checkpoint = safe_open(checkpoint_file, "numpy")
    op = Builder()

    def stored(name: str) -> np.ndarray:
        return checkpoint.get_tensor(f"{name}.weight").astype(np.float32)

    def linear(x: str, name: str) -> str:
        return op("MatMul", x, op.weight(name, stored(name).T))

    def norm(x: str, name: str) -> str:
        power = op("ReduceMean", op("Mul", x, x), axes=[-1])
        scaled = op("Div", x, op("Sqrt", op("Add", power, op.scalar(config["rms_norm_eps"]))))
        return op("Mul", scaled, op.weight(name, stored(name)))

    def split_heads(x: str, count: int) -> str:
        return op("Transpose", op("Reshape", x, op.ints(0, 0, count, size)), perm=[0, 2, 1, 3])

    def rotate(x: str) -> str:
        low = op("Slice", x, op.ints(0), op.ints(size // 2), op.ints(3))
        high = op("Slice", x, op.ints(size // 2), op.ints(size), op.ints(3))
        return op("Add", op("Mul", x, cos), op("Mul", op("Concat", op("Neg", high), low, axis=3), sin))

    def attention(x: str, layer: int) -> str:
        name = f"model.layers.{layer}.self_attn"
        query = rotate(split_heads(linear(x, f"{name}.q_proj"), heads))
        cached = {}
        for part in ("key", "value"):
            new = split_heads(linear(x, f"{name}.{part[0]}_proj"), kv_heads)
            pieces = f"past_key_values.{layer}.{part}", rotate(new) if part == "key" else new
            whole = op("Concat", *pieces, axis=2, output=f"present.{layer}.{part}")
            cached[part] = op("Unsqueeze", whole, op.ints(2))
        grouped = op("Reshape", query, op.ints(0, kv_heads, heads // kv_heads, -1, size))
        scores = op("MatMul", grouped, op("Transpose", cached["key"], perm=[0, 1, 2, 4, 3]))
        shares = op("Softmax", op("Add", op("Mul", scores, op.scalar(size**-0.5)), mask), axis=-1)
        mixed = op("Transpose", op("MatMul", shares, cached["value"]), perm=[0, 3, 1, 2, 4])
        return linear(op("Reshape", mixed, op.ints(0, 0, heads * size)), f"{name}.o_proj")

    def feed_forward(x: str, name: str) -> str:
        gate = linear(x, f"{name}.gate_proj")
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), linear(x, f"{name}.up_proj"))
        return linear(gated, f"{name}.down_proj")

    op.scope = "/positions"
    frequencies = np.tile(config["rope_theta"] ** -(np.arange(0, size, 2) / size), 2).astype(np.float32)
    positions = op("Unsqueeze", op("Cast", "position_ids", to=TensorProto.FLOAT), op.ints(1, 3))
    angles = op("Mul", positions, op.weight("frequencies", frequencies))
    cos, sin = op("Cos", angles), op("Sin", angles)
    length = op("Add", op("ReduceMax", positions, keepdims=0), op.scalar(1))
    ahead = op(
        "Greater", op("Range", op.scalar(0), length, op.scalar(1)), op("Unsqueeze", positions, op.ints(1))
    )
    mask = op("Where", ahead, op.scalar(-1e30), op.scalar(0))

    op.scope = "/embedding"
    table = op.weight("embedding", stored("model.embed_tokens"))
    x = op("Gather", table, "input_ids")
    layers = range(config["num_hidden_layers"])
    for layer in layers:
        op.scope, name = f"/layers.{layer}", f"model.layers.{layer}"
        x = op("Add", x, attention(norm(x, f"{name}.input_layernorm"), layer))
        x = op("Add", x, feed_forward(norm(x, f"{name}.post_attention_layernorm"), f"{name}.mlp"))

    op.scope = "/head"
    last = op("Squeeze", op("Slice", x, op.ints(-1), op.ints(2**31 - 1), op.ints(1)), op.ints(1))
    head = table if config["tie_word_embeddings"] else op.weight("lm_head", stored("lm_head"))
    op("Gemm", norm(last, "model.norm"), head, transB=1, output="logits")

    def cache(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        names = (f"{prefix}.{layer}.{part}" for layer in layers for part in ("key", "value"))
        return [port(name, TensorProto.FLOAT, ["batch", kv_heads, length, size]) for name in names]

    port = helper.make_tensor_value_info
    tokens = [port(name, TensorProto.INT64, ["batch", "new"]) for name in ("input_ids", "position_ids")]
    logits = port("logits", TensorProto.FLOAT, ["batch", config["vocab_size"]])
    inputs, outputs = tokens + cache("past_key_values", "past"), [logits, *cache("present", "total")]
    graph = helper.make_graph(op.nodes, "decoder", inputs, outputs, list(op.weights.values()))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    path.with_suffix(".data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=path.with_suffix(".data").name)
