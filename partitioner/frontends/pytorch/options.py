"""Checks the options of `torch.compile`, and picks those that concern one of a model's graphs."""

import fnmatch
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import onnx_ir as ir

from affinity.pins import Patterns

from ...core.errors import OptionError, PinError, warn
from ...plumbing.text import listing, suggest
from ..arguments import mapping

_FROM_CALLS = ("model", "shapes", "constants", "samples")


def check_options(options: Any, mode: str | None, partition: Callable[..., Any]) -> None:
    """Raise `OptionError` unless each option is `check_weights`, or one of `partition`'s that can apply."""
    if mode is not None:
        raise OptionError(f"mode={mode!r} is for torch's own compiler. Drop it, and give options instead.")
    known = [
        *(name for name in inspect.signature(partition).parameters if name not in _FROM_CALLS),
        "check_weights",
    ]
    for name in mapping("options", options, "{'devices': ['NPU', 'CPU']}"):
        if name in _FROM_CALLS:
            raise OptionError(f"torch.compile takes the {name} from your calls. Drop the option {name!r}.")
        if name not in known:
            raise OptionError(f"There is no option {name!r}.{suggest(name, known)} Use {listing(known, 20)}.")
    if (check := (options or {}).get("check_weights", True)) not in (True, False):
        raise OptionError(f"check_weights is {check!r:.60}. Give True or False.")


def options_for(options: Mapping[str, Any], model: ir.Model, modules: Collection[str]) -> dict[str, Any]:
    """Return the arguments of `partition` for one graph. `modules` are the paths in the whole model."""
    found = {name: value for name, value in options.items() if name != "check_weights"}
    found["affinity"] = _pins(mapping("affinity", found.get("affinity"), "{'head.*': 'CPU'}"), model, modules)
    if buckets := mapping("buckets", found.get("buckets"), "{'x:0': [1, 8]}"):
        axes = {f"{v.name}:{at}": size for v in model.graph.inputs for at, size in enumerate(v.shape or ())}
        if unknown := [name for name in buckets if name not in axes]:
            warn(
                f"The buckets of {listing(unknown)} have no effect on a graph whose inputs have the axes "
                f"{listing(list(axes), 12)}."
            )
        idle = {name for name in buckets if isinstance(axes.get(name, 0), int)}  # Its size is fixed so far.
        inputs = {value.name for value in model.graph.inputs}
        for option in ("buckets", "pad_sides"):
            found[option] = {
                k: v for k, v in mapping(option, found.get(option), "{}").items() if k not in idle
            }
        values = mapping("pad_values", found.get("pad_values"), "{'input_ids': 1}")
        found["pad_values"] = {
            k: v for k, v in values.items() if found["buckets"] and (k in inputs or not unknown)
        }
    return found


def _pins(pins: Mapping[str, Any], model: ir.Model, modules: Collection[str]) -> dict[str, Any]:
    """Return the pins that match a node of this graph. The others must be able to match a later graph."""
    patterns, nodes = Patterns(pins), list(model.graph.all_nodes())
    live = {pattern for node in nodes for pattern in patterns.matching(str(node.name), node.op_type)}
    for pattern in pins:
        module, _, last = pattern.rpartition(".")
        if pattern in live or pattern.lower().startswith("op:"):
            continue
        if fnmatch.filter([f"{path}." for path in modules], pattern):
            continue
        if last[:1].isupper() and module and fnmatch.filter(modules, module):
            continue
        if modules and (module or not last[:1].isupper()):
            hint = suggest(pattern, [f"{path}.*" for path in modules if path]) or " Give one like 'head.*'."
            raise PinError(f"The pin {pattern!r} matches no node and no module of the model.{hint}")
        warn(f"The pin {pattern!r} matches no node of the graph that ends in {nodes[-1].name!r}.")
    return {pattern: device for pattern, device in pins.items() if pattern in live}
