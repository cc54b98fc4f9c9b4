"""The `onnx` package's node tests through `devices=["CPU"]`, in capped child processes.

    python -m tools.conformance [--every N] [--alone | --device NAME] [--json FILE] [NAME...]

`--every 20` runs each twentieth case. `--alone` runs OpenVINO by itself, with no partitioner.
`--device` names another device to come before `ORT:CPU`. A case counts only if ONNX Runtime passes it.
The exit code is 1 if any crashes.
"""

import argparse
import gc
import json
import multiprocessing
import os
import resource
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import onnx

import partitioner
import partitioner.frontends.api
import runtime
from partitioner.plumbing.files import write_atomically
from runtime.tensors import is_float

MEMORY = 8 * 2**30
SECONDS = 60
CASES_PER_CHILD = 40
"""The runtimes take longer to start in a new process than most cases take to run."""
OPENVINO = "OV:CPU"


def cases() -> list[Any]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)  # type: ignore[arg-type]


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if value is None else np.asarray(value)


def _same(got: Any, expected: Any, case: Any) -> bool:
    if isinstance(expected, list):
        pairs = zip(got, expected, strict=False)
        return (
            isinstance(got, list) and len(got) == len(expected) and all(_same(*pair, case) for pair in pairs)
        )
    if expected is None or got is None:
        return got is expected
    if got.shape != expected.shape or (got.dtype != expected.dtype and expected.dtype.kind not in "OU"):
        return False
    if not is_float(expected.dtype):
        return np.array_equal(got, expected)
    # OpenVINO's transcendental functions are approximations, good to about 1e-6 in absolute terms.
    return np.allclose(
        got.astype(float), expected.astype(float), case.rtol, max(case.atol, 1e-5), equal_nan=True
    )


def _passes(case: Any, run: Callable[[dict[str, Any]], Any]) -> bool:
    names = [value.name for value in case.model.graph.input]
    return all(
        _same(list(run(dict(zip(names, _plain(list(given)), strict=False)))), _plain(list(expected)), case)
        for given, expected in case.data_sets
    )


def _on_onnxruntime(case: Any) -> bool:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(
            case.model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        return _passes(case, lambda inputs: session.run(None, inputs))
    except Exception:
        return False


def _through_partitioner(case: Any, device: str) -> str:
    compiled = partitioner.partition(
        case.model, ["CPU"] if device == OPENVINO else [device, "ORT:CPU"]
    ).compile()
    if not _passes(case, lambda inputs: compiled(inputs)[:]):
        return "wrong"
    return f"passed on {device}" if {s.device for s in compiled.plan.subgraphs} == {device} else "passed"


def _on_openvino(case: Any) -> str:
    import openvino

    core = openvino.Core()
    model = core.read_model(case.model.SerializeToString())
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    passed = _passes(case, lambda inputs: compiled(list(inputs.values())).to_tuple())
    return f"passed on {OPENVINO}" if passed else "wrong"


def _child(batch: Sequence[Any], alone: bool, device: str, pipe: Connection) -> None:
    """Send for each case whether it counts, and then its outcome if it does."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, resource.getrlimit(resource.RLIMIT_AS)[1]))
    warnings.simplefilter("ignore")
    for case in batch:
        pipe.send(counts := _on_onnxruntime(case))
        if counts:
            try:
                outcome = _on_openvino(case) if alone else _through_partitioner(case, device)
            except Exception as error:
                outcome = f"error: {type(error).__name__}: {error}"[:400]
            gc.collect()  # A crash in a destructor belongs to this case, and not to the next.
            pipe.send(outcome)
    os._exit(0)


def _receive(pipe: Connection) -> Any:
    """Return the child's next message, or None if it has died or hangs."""
    try:
        return pipe.recv() if pipe.poll(SECONDS) else None
    except EOFError:
        return None


def _in_one_child(batch: Sequence[Any], alone: bool, device: str) -> Iterator[str | None]:
    """Yield each case's outcome, or None if it does not count, up to the first that ends the child."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_child, args=(batch, alone, device, theirs))
    child.start()
    theirs.close()
    try:
        for _ in batch:
            counts = _receive(ours)
            outcome = (_receive(ours) or "crashed") if counts else None
            yield outcome
            if counts is None or outcome == "crashed":
                return
    finally:
        child.kill()
        child.join()


def outcomes(chosen: Sequence[Any], alone: bool = False, device: str = OPENVINO) -> Iterator[tuple[str, str]]:
    """The name and the outcome of each case that ONNX Runtime passes."""
    runtime.known_devices("ORT")  # Imported once, before the forks.
    runtime.open_backend("OV:CPU")
    gc.freeze()  # The children's collections then pass over the cases.
    done = 0
    while done < len(chosen):
        for outcome in _in_one_child(chosen[done : done + CASES_PER_CHILD], alone, device):
            if outcome:
                yield chosen[done].name, outcome
            done += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--device", default=OPENVINO, metavar="NAME")
    parser.add_argument("--json", metavar="FILE")
    flags = parser.parse_args()
    chosen = [case for case in cases() if not flags.names or case.name in flags.names][:: flags.every]
    found = {}
    for name, outcome in outcomes(chosen, flags.alone, flags.device):
        found[name] = outcome
        if not outcome.startswith("passed"):
            print(f"{name}: {outcome}", flush=True)
    for outcome, number in Counter(outcome.partition(":")[0] for outcome in found.values()).most_common():
        print(f"{number:5} of {len(found)} ({number / len(found):.1%}) {outcome}")
    if flags.json:
        write_atomically(flags.json, json.dumps(found, indent=1))
    return int("crashed" in found.values())


if __name__ == "__main__":
    sys.exit(main())
