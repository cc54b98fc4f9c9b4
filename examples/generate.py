"""Generate text with a language model that is split across two devices by memory, and check the tokens.

    pip install huggingface_hub safetensors "tokenizers>=1"
    python examples/generate.py "Why is the sky blue?" --devices ORT:CUDA.0,ORT:CUDA.1

The first run downloads SmolLM2-135M-Instruct (270 MB) and writes it as ONNX (540 MB) into --folder.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from llama_onnx import export
from tokenizers import Tokenizer

import partitioner

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
Feeds = dict[str, np.ndarray]


def generate(
    step: Callable[[Feeds], Sequence[np.ndarray]],
    empty: Mapping[str, np.ndarray],
    prompt: list[int],
    most: int,
    end: int,
) -> Iterator[int]:
    """Greedy decoding. `step` gives the logits, then the cache in the order of `empty`."""
    cache, new, done = empty, prompt, 0
    for _ in range(most):
        positions = np.arange(done, done + len(new), dtype=np.int64)
        outputs = step({"input_ids": np.array([new], np.int64), "position_ids": positions[None], **cache})
        cache = {name: outputs[index] for index, name in enumerate(empty, 1)}
        done, new = done + len(new), [int(outputs[0].argmax())]
        if new == [end]:
            return
        yield new[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--devices", default="OV:CPU,ORT:CPU", help="backends, by priority")
    parser.add_argument("--memory", default="350 MiB", help="the budget of each")
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache" / "partitioner-examples")
    arguments = parser.parse_args()

    model = arguments.folder / "smollm2-135m.onnx"
    if not model.exists():
        arguments.folder.mkdir(parents=True, exist_ok=True)
        export(
            hf_hub_download(REPOSITORY, "config.json"),
            hf_hub_download(REPOSITORY, "model.safetensors"),
            model,
        )
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    prompt = tokenizer.encode(
        f"<|im_start|>user\n{arguments.question}<|im_end|>\n<|im_start|>assistant\n"
    ).ids
    end = tokenizer.encode("<|im_end|>").ids[-1]

    unsplit = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    empty = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in unsplit.get_inputs()[2:]
    }
    expected = list(generate(partial(unsplit.run, None), empty, prompt, arguments.tokens, end))
    del unsplit

    backends = enumerate(arguments.devices.split(","), 1)
    devices = [partitioner.Device(f"device{n}", backend, memory=arguments.memory) for n, backend in backends]
    plan = partitioner.partition(model, devices=devices)
    print(plan)
    tokens = list(generate(plan.compile(), empty, prompt, arguments.tokens, end))

    print(f"\n{tokenizer.decode(tokens)}\n")
    print(
        f"{len(tokens)} tokens, {'the same as' if tokens == expected else 'NOT those of'} the unsplit model."
    )
    return 0 if tokens == expected else 1


if __name__ == "__main__":
    sys.exit(main())
