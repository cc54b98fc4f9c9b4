"""Split a real model across an accelerator and the CPU, run it, and compare it with the unsplit model."""

import sys
from typing import Any

import numpy as np
import onnx
import onnx.parser

import partitioner
import runtime
from partitioner.verify.error import relative_error
from tools.models import Absent, fetch, sample_inputs

BLOCK = """
    q{k} = MatMul(h{k}, wq{k}) k{k} = MatMul(h{k}, wk{k}) v{k} = MatMul(h{k}, wv{k})
    t{k} = Transpose<perm = [0, 2, 1]>(k{k}) s{k} = MatMul(q{k},
    t{k}) p{k} = Softmax(s{k}) a{k} = MatMul(p{k}, v{k})
    r{k} = Add(h{k}, a{k}) n{k} = LayerNormalization(r{k}, gain) f{k} = MatMul(n{k}, wf{k}) g{k} = Relu(f{k})
    h{next} = Add(n{k}, g{k})"""


def generated_transformer(blocks: int = 4, width: int = 64) -> tuple[bytes, dict[str, Any]]:
    body = "".join(BLOCK.format(k=k, next=k + 1) for k in range(blocks))
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> transformer (int64[1, 32] tokens) => (float[1, 32, '
        f"{width}] h{blocks})"
        f" {{ h0 = Gather(table, tokens) {body} }}"
    )
    random = np.random.default_rng(0)
    shapes = {f"w{kind}{k}": (width, width) for kind in "qkvf" for k in range(blocks)}
    for name, shape in {"table": (1000, width), "gain": (width,), **shapes}.items():
        weight = random.normal(size=shape).astype(np.float32) / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model.SerializeToString(), {"tokens": random.integers(0, 1000, (1, 32))}


def main() -> int:
    import onnxruntime

    try:
        name, model, inputs = (
            "MiniLM (Xenova/all-MiniLM-L6-v2)",
            fetch("minilm").read_bytes(),
            sample_inputs("minilm"),
        )
    except Absent as absent:
        print(f"{absent}\n")
        name, (model, inputs) = "a generated transformer", generated_transformer()
    real = [
        capabilities.name
        for capabilities in runtime.discover()
        if capabilities.kind != "CPU" and not capabilities.simulated
    ]
    first = real[0] if real else "example:edge-npu"
    print(f"Splitting {name} across {first}{'' if real else ', which is emulated,'} and the CPU.\n")
    shapes = {key: value.shape for key, value in inputs.items()}
    before = partitioner.partition(model, [first, "CPU"], shapes=shapes, rewrite=False)
    compiled = partitioner.partition(model, [first, "CPU"], shapes=shapes).compile()
    expected = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, inputs)
    error = relative_error(compiled(inputs)[:], expected)
    print(f"{compiled.plan}\n")
    print(f"Subgraphs: {len(before.subgraphs)} without rewriting, {len(compiled.plan.subgraphs)} with it.")
    print(f"Error against the unsplit model: {error:.2g}")
    return int(error > 2e-2)


if __name__ == "__main__":
    sys.exit(main())
