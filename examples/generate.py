"""Generate text with a language model on a device that takes only static shapes, and check the tokens.

    pip install optimum-onnx torch
    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct \\
        --task text-generation-with-past smollm2
    python examples/generate.py smollm2 "Why is the sky blue?" --devices ORT:QNN,CPU

Without --devices, the CPU stands in for an NPU. The prompt is read in one call, and each further call
reads one token and a cache that has grown by one position. Buckets turn all that into a few shapes.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

import partitioner

Feeds = dict[str, np.ndarray]
PROMPT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"
BUCKETS = {"sequence_length": [1, 32], "past_sequence_length": [32, 64, 128]}


def generate(
    step: Callable[[Feeds], Sequence[np.ndarray]],
    empty: Mapping[str, np.ndarray],
    prompt: list[int],
    most: int,
    end: int | None,
) -> Iterator[int]:
    """Yield the likeliest next token, again and again. `step` gives the logits, then the new cache."""
    cache, new, done = empty, prompt, 0
    for _ in range(most):
        length = done + len(new)
        outputs = step(
            {
                "input_ids": np.array([new], np.int64),
                "attention_mask": np.ones((1, length), np.int64),
                "position_ids": np.arange(done, length, dtype=np.int64)[None],
                **cache,
            }
        )
        cache = {name: outputs[index] for index, name in enumerate(empty, 1)}
        done, new = length, [int(outputs[0][0, -1].argmax())]
        if new == [end]:
            return
        yield new[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="the export, with model.onnx and tokenizer.json")
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--devices", help="device names, by priority")
    parser.add_argument("--tokens", type=int, default=40, help="the most tokens to generate")
    arguments = parser.parse_args()

    model, tokenizer = (
        arguments.folder / "model.onnx",
        Tokenizer.from_file(str(arguments.folder / "tokenizer.json")),
    )
    end = tokenizer.token_to_id(END)  # A model that was not trained to chat has none, and continues the text.
    prompt = tokenizer.encode(arguments.question if end is None else PROMPT.format(arguments.question)).ids

    unsplit = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    empty = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in unsplit.get_inputs()
        if port.name.startswith("past_key_values")
    }
    expected = list(generate(partial(unsplit.run, None), empty, prompt, arguments.tokens, end))
    del unsplit

    devices = arguments.devices or [partitioner.Device("NPU", "ORT:CPU", static_shapes=True), "ORT:CPU"]
    compiled = partitioner.partition(model, devices, shapes={"batch_size": 1}, buckets=BUCKETS).compile()
    tokens, shapes = [], set()
    for token in generate(compiled, empty, prompt, arguments.tokens, end):
        tokens.append(token)
        shapes.add(tuple(compiled.plan.types[name].shape for name in compiled.plan.inputs))

    print(f"{compiled.plan}\n\n{tokenizer.decode(tokens)}\n")
    verdict = "the same as" if tokens == expected else "NOT those of"
    print(f"{len(tokens)} tokens from {len(shapes)} compiled shapes, {verdict} the unsplit model.")
    return 0 if tokens == expected else 1


if __name__ == "__main__":
    sys.exit(main())
