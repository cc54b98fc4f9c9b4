"""Checks the PyTorch front against eager, on Hugging Face models and on a model over 2 GiB.

Prints the tables of docs/pytorch.md. It fails if an error is over 1e-4, or if a device got no node.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import torch
import transformers

import partitioner
from partitioner.pytorch import plans

LIMIT = 1e-4
BATCHES = (2, 3, 1, 5, 8, 3)
DEVICES = [partitioner.Device("NPU", "OV:CPU", static_shapes=True), "ORT:CPU"]
"""OpenVINO's CPU stands in for an NPU. The pin of each model gives ONNX Runtime one layer."""


def tokens(batch: int) -> dict[str, torch.Tensor]:
    length = 24 + 8 * batch
    mask = torch.arange(length) < length - 3 * torch.arange(batch)[:, None]
    return {"input_ids": torch.randint(1000, 30000, (batch, length)), "attention_mask": mask.long()}


def images(batch: int) -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.randn(batch, 3, 224, 224)}


MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", tokens, "encoder.layer.3.*"),
    "resnet": ("microsoft/resnet-50", "AutoModelForImageClassification", images, "resnet.encoder.stages.2.*"),
    "vit": ("google/vit-base-patch16-224", "AutoModelForImageClassification", images, "vit.*layer*.3.*"),
}


def error(got: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]) -> float:
    """The largest absolute difference in any output. It is NaN if any difference is."""
    return torch.stack([(got[name] - value).abs().max() for name, value in expected.items()]).max().item()


def milliseconds(call: Callable[[], object]) -> str:
    """The median of 15 calls, after five that warm up."""
    times = []
    for _ in range(20):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times[5:]) * 1e3:.1f} ms"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def check_model(name: str) -> bool:
    repository, kind, inputs, pin = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(repository).eval()
    options = {"devices": DEVICES, "affinity": {pin: "ORT:CPU"}}
    compiled = torch.compile(model, backend="partitioner", options=options)
    unchecked = torch.compile(model, backend="partitioner", options=options | {"check_weights": False})
    calls, one = [inputs(batch) for batch in BATCHES], inputs(1)

    start = time.perf_counter()
    compiled(**calls[0])
    first = time.perf_counter() - start
    errors = [error(compiled(**call), model(**call)) for call in calls]
    devices = [list(plan.affinity.values()) for plan in plans(compiled)]
    plan = partitioner.partition(model, samples=[calls[0], calls[1]], **options).compile()
    exported = [error(plan(call), model(**call)) for call in calls]
    row(
        repository.partition("/")[2],
        len(devices),
        f"{devices[-1].count('NPU')} and {devices[-1].count('ORT:CPU')}",
        f"{max(errors):.1e}",
        f"{max(exported):.1e}",
        f"{first:.0f} s",
        *(
            milliseconds(call)
            for call in (lambda: compiled(**one), lambda: unchecked(**one), lambda: plan(one))
        ),
    )
    return all(each <= LIMIT for each in errors + exported) and all(len(set(each)) == 2 for each in devices)


def check_large() -> bool:
    model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192) for _ in range(9)))
    x, options = torch.randn(2, 8192), {"devices": ["OV:CPU", "ORT:CPU"], "affinity": {"4.*": "ORT:CPU"}}
    expected = {"output": model(x)}
    exported = error(partitioner.partition(model, samples=x, **options).compile()(x), expected)
    compiled = error({"output": torch.compile(model, backend="partitioner", options=options)(x)}, expected)
    size = sum(each.nbytes for each in model.parameters()) / 2**30
    print(
        f"\n{size:.2f} GiB of weights: error {exported:.1e} by partition(), {compiled:.1e} by torch.compile."
    )
    return exported <= LIMIT and compiled <= LIMIT


def main() -> int:
    parser, known = argparse.ArgumentParser("tools/pytorch", description=__doc__), [*MODELS, "large"]
    parser.add_argument(
        "checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(known)}; by default all"
    )
    checks = parser.parse_args().checks or known
    if unknown := set(checks).difference(known):
        parser.error(f"There is no check {min(unknown)!r}. Choose from {', '.join(known)}.")
    transformers.logging.disable_progress_bar()
    head = ["Model", "Graphs", "Nodes on each", "Error", "Error by `partition()`", "First call", "Later call"]
    row(*head, "Without `check_weights`", "By `partition()`")
    row(*["---"] * (len(head) + 2))
    passed = True
    for name in sorted(checks, key=known.index):
        torch.compiler.reset()
        torch.manual_seed(0)
        with torch.no_grad():
            passed &= check_large() if name == "large" else check_model(name)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
