"""Turns the module or the program that `partition()` was given into an ONNX file and its samples."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument
from torch.utils import _pytree as pytree

from ...core.errors import InputError, ModelError, warn
from ...model.torch_tensors import as_array, as_tensor
from ...plumbing.text import listing
from .conditions import Conditions
from .export import changed_by, exporting, translate, write
from .names import dotted, unique

Call = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and the keyword arguments of one call."""


def read_torch(model: Any, samples: Any, keeper: Any) -> tuple[Path, list[dict[str, Any]]]:
    """Return the path of the exported model, which lasts as long as `keeper`, and the samples by input."""
    model, calls = getattr(model, "_orig_mod", model), _calls(samples)
    label = type(model).__name__
    with exporting(label, "Use torch.compile with backend='partitioner', which needs no single graph."):
        if isinstance(model, torch.nn.Module):
            calls = _alike(model, calls)
            program = _traced(model, calls)
        else:
            program = model
        translated = translate(program, label)
        if changed := changed_by(translated):
            raise ModelError(
                f"{label} changes {listing(changed)} in place, which a plan cannot. Return the new value "
                "instead, or use torch.compile with backend='partitioner'."
            )
        inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        names = [each.name for each in inputs if not isinstance(each, ConstantArgument)]
        given = [_by_input(program, call, inputs, names) for call in calls]
        if program is not model:
            _check_sizes(model, translated.exported_program, names, calls)
        file = write(translated, label, names, _output_names(program))
    file.keep_for(keeper)
    arrays = [
        {name: as_array(name, value) if torch.is_tensor(value) else value for name, value in sample.items()}
        for sample in given
    ]
    return file.path, arrays


def _calls(samples: Any) -> list[Call]:
    """Read one sample or a list of them. Each is a tensor, a tuple of arguments, or a dict of keywords."""
    if samples is None:
        return []
    if isinstance(samples, torch.Tensor | np.ndarray | tuple | Mapping):
        samples = [samples]
    if isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
        raise InputError(f"samples is {samples!r:.60}. Give a list of tensors, tuples or dicts of arguments.")
    calls = [
        ((), dict(each))
        if isinstance(each, Mapping)
        else (tuple(each) if isinstance(each, tuple | list) else (each,), {})
        for each in samples
    ]
    return pytree.tree_map_only(np.ndarray, lambda array: as_tensor(array.copy()), calls)


def _alike(module: torch.nn.Module, calls: Sequence[Call]) -> list[Call]:
    """Return the calls in one spelling. Raise `InputError` if they differ in more than tensors."""
    label = type(module).__name__
    if not calls:
        raise InputError(f"{label} is a module, which is exported on inputs. Give some, with samples=.")
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError(f"{label} is TorchScript, which torch.export does not read. Pass the plain module.")
    found, kinds = [], []
    for number, (args, kwargs) in enumerate(calls):
        try:
            bound = inspect.signature(module.forward).bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(
                f"Sample {number} does not fit {label}.forward: {error}. "
                "Give each sample as a tensor, a tuple of arguments or a dict of keywords."
            ) from None
        found.append((bound.args, bound.kwargs))
        kinds.append(pytree.tree_map_only(torch.Tensor, lambda each: (each.dtype, each.ndim), found[-1]))
        if kinds[-1] != kinds[0]:
            raise InputError(
                f"Sample {number} differs from the first in more than the sizes and values of its tensors. "
                "Give all samples the same arguments, types and ranks."
            )
    return [(args, {name: kwargs[name] for name in found[0][1]}) for args, kwargs in found]


def _traced(module: torch.nn.Module, calls: Sequence[Call]) -> torch.export.ExportedProgram:
    """Export a module, and leave open the dimensions in which the calls differ."""
    shapes = [[each.shape for each in pytree.tree_leaves(call) if torch.is_tensor(each)] for call in calls]
    largest = max(range(len(calls)), key=lambda at: sum(shape.numel() for shape in shapes[at]))
    # Tracing takes one tensor that is passed twice for one input, so each gets a copy of its own.
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), calls[largest])
    opened = torch.export.ShapesCollection()
    tensors = filter(torch.is_tensor, pytree.tree_leaves((args, kwargs)))
    for tensor, seen in zip(tensors, zip(*shapes, strict=True), strict=True):
        differing = (axis for axis, sizes in enumerate(zip(*seen, strict=True)) if len(set(sizes)) > 1)
        opened[tensor] = dict.fromkeys(differing, torch.export.Dim.AUTO)
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):  # A size of 1 is like any other.
        return torch.export.export(_stand_in(module, {}), args, kwargs, dynamic_shapes=opened, strict=False)


def _stand_in(original: Any, made: dict[int, Any]) -> Any:
    """Copy a module and its containers, but not its tensors, so that tracing changes only the copy."""
    if id(original) not in made:
        if isinstance(original, torch.nn.Module):
            copy = made[id(original)] = object.__new__(type(original))
            vars(copy).update({name: _stand_in(each, made) for name, each in vars(original).items()})
        elif type(original) is dict:
            made[id(original)] = items = {}
            items.update({key: _stand_in(each, made) for key, each in original.items()})
        elif type(original) is list:
            made[id(original)] = listed = []
            listed += [_stand_in(each, made) for each in original]
        else:
            return original
    return made[id(original)]


def _by_input(
    program: torch.export.ExportedProgram, call: Call, inputs: Sequence[Any], names: Sequence[str]
) -> dict[str, Any]:
    """Return the tensors of a call by input. A dict may also name the inputs of the plan itself."""
    args, kwargs = call
    if not args and kwargs.keys() == set(names):
        return {name: kwargs[name] for name in names}
    keywords = program.call_spec.in_spec.child(1).context
    leaves = pytree.tree_leaves((args, [kwargs.get(name) for name in keywords]))
    if len(leaves) != len(inputs) or kwargs.keys() != set(keywords):
        raise InputError(
            f"A sample does not have the arguments that the program was exported with. Give a dict of "
            f"{listing(list(names), 12)}."
        )
    pairs = zip(inputs, leaves, strict=True)
    return {each.name: leaf for each, leaf in pairs if not isinstance(each, ConstantArgument)}


def _check_sizes(
    module: torch.nn.Module,
    program: torch.export.ExportedProgram,
    names: Sequence[str],
    calls: Sequence[Call],
) -> None:
    """Raise if the export is wrong for the sizes of a sample, and warn if it may be for other sizes."""
    label, conditions = type(module).__name__, Conditions(program)
    limits = conditions.limits(names)
    for number, call in enumerate(calls):
        broken = conditions.broken_by(list(filter(torch.is_tensor, pytree.tree_leaves(call))))
        if broken and not _agree(module, program, call):
            raise ModelError(
                f"{label} takes another path for the sizes of sample {number} than for the largest sample, "
                f"which has {conditions.describe(broken[0], names)}. Make a plan for each, or use "
                "torch.compile with backend='partitioner'."
            )
        limits = [each for each in limits if each not in broken]
    if limits:
        shown = listing([conditions.describe(each, names) for each in limits])
        warn(
            f"The export of {label} assumes {shown}. "
            "Calls with other sizes may be wrong, and are not checked."
        )


def _agree(module: torch.nn.Module, program: torch.export.ExportedProgram, call: Call) -> bool:
    """Tell whether a program gives the module's result. Many of its conditions only concern strides."""
    expected = _stand_in(module, {})(*call[0], **call[1])
    try:
        got = program.module(check_guards=False)(*call[0], **call[1])
        tensors = (list(filter(torch.is_tensor, pytree.tree_leaves(each))) for each in (got, expected))
        torch.testing.assert_close(*tensors, rtol=1e-4, atol=1e-4, equal_nan=True)
    except (AssertionError, RuntimeError):
        return False
    return True


def _output_names(program: torch.export.ExportedProgram) -> list[str]:
    """Name each output by its place in the result: `logits` in a dict, `output.1` in a tuple, or `output`."""
    outputs = [spec.arg for spec in program.graph_signature.output_specs if spec.kind.name == "USER_OUTPUT"]
    places = pytree.tree_flatten_with_path(program.call_spec.out_spec.unflatten(range(len(outputs))))[0]
    names = []
    for path, position in places:
        if not isinstance(outputs[position], ConstantArgument):
            name = dotted(pytree.keystr(path))
            names.append(name if name[:1].isidentifier() else f"output.{name}".rstrip("."))
    return unique(names)
