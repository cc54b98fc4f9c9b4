"""Loads a private copy of an OpenVINO model, and fixes the shapes and the values of inputs as asked."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import openvino as ov

from runtime.messages import plain_words

from ...core.errors import InputError, ModelError
from ...plumbing.text import listing
from ..fixed_inputs import check_names, fixed_shape, fixed_value
from ..named_shapes import shapes_by_input
from .values import partial_shape, to_constant, value_type


def load_model(model: Any, core: ov.Core | None = None) -> ov.Model:
    """Return a copy of an `openvino.Model` that shares its weights, or read the model in a file."""
    if not isinstance(model, str | os.PathLike):
        return model.clone()
    path = Path(model)
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise ModelError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    weights = path.with_suffix(".bin")
    for part in (path, weights):
        if _is_lfs_pointer(part):
            raise ModelError(f"{str(part)!r} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if path.suffix.lower() == ".xml" and b"<net" not in head:
        raise ModelError(
            f"{str(path)!r} is not an OpenVINO IR: it has no <net> element. Pass a model's .xml."
        )
    try:
        return (core or ov.Core()).read_model(path)
    except Exception as error:
        if not weights.exists() and b'type="Const"' in path.read_bytes():
            raise ModelError(
                f"The weights of {str(path)!r} are missing. Put {weights.name!r} beside it."
            ) from error
        raise ModelError(
            f"OpenVINO cannot read {str(path)!r}: {plain_words(error)}. "
            f"Check that it and {weights.name!r} are whole, and from the same export."
        ) from error


def _is_lfs_pointer(path: Path) -> bool:
    try:
        return path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs")
    except OSError:
        return False


def fix_inputs(model: ov.Model, shapes: Mapping[str, Any], constants: Mapping[str, Any]) -> None:
    """Narrow the shapes of some inputs of `model`, and turn others into constants."""
    if not shapes and not constants:
        return
    parameters = {
        name: port.get_node()
        for port in model.inputs
        for name in sorted(port.names) or [port.node.friendly_name]
    }
    declared = {name: value_type(parameter.output(0)) for name, parameter in parameters.items()}
    check_names("constants", constants, parameters)
    for name, wanted in shapes_by_input(declared, shapes, constants).items():
        _narrow(name, parameters[name], wanted)
    for name, wanted in constants.items():
        parameter = parameters[name]
        array = fixed_value(name, value_type(parameter.output(0)), wanted)
        _narrow(name, parameter, array.shape)
        parameter.output(0).replace(to_constant(array, parameter.get_friendly_name()).output(0))
        model.remove_parameter(parameter)
    try:
        model.validate_nodes_and_infer_types()
    except RuntimeError as error:
        raise InputError(
            f"The model does not work with what was fixed for {listing([*shapes, *constants])}: "
            f"{plain_words(error)}. Give shapes and values that it takes."
        ) from error


def _narrow(name: str, parameter: ov.op.Parameter, wanted: Any) -> None:
    declared = parameter.get_partial_shape()
    asked = partial_shape(fixed_shape(name, value_type(parameter.output(0)), wanted))
    if not declared.compatible(asked):
        raise InputError(
            f"Input {name!r} has the bounds {declared}, and {asked} is outside them. Stay inside."
        )
    if declared.rank.is_static:
        asked = ov.PartialShape(
            [new if new.is_static else old for new, old in zip(asked, declared, strict=True)]
        )
    parameter.set_partial_shape(asked)
    parameter.validate_and_infer_types()
