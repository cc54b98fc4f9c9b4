"""A private copy of an OpenVINO model, with the shapes and the values of inputs fixed as asked."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from ...errors import InputError, ModelError
from ...text import listing, suggest
from .values import dtype_name, partial_shape, to_constant, value_type

_SOURCE_LINE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


def complaint(error: Exception) -> str:
    """OpenVINO's message on one line, without the places in its source code."""
    return " ".join(_SOURCE_LINE.sub("", str(error)).split()).rstrip(".")


def load_model(model: Any, core: ov.Core | None = None) -> ov.Model:
    """A copy of an `openvino.Model` that shares its weights, or the model in an IR file."""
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
    if b"<net" not in head:
        raise ModelError(
            f"{str(path)!r} is not an OpenVINO IR: it has no <net> element. Pass a model's .xml."
        )
    try:
        return (core or ov.Core()).read_model(path)
    except Exception as error:
        if not weights.exists() and "weights" in str(error):
            raise ModelError(
                f"The weights of {str(path)!r} are missing. Put {weights.name!r} beside it."
            ) from error
        raise ModelError(
            f"OpenVINO cannot read {str(path)!r}: {complaint(error)}. "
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
    parameters = {p.get_friendly_name(): p for p in model.get_parameters()}
    parameters |= {name: p for p in model.get_parameters() for name in sorted(p.output(0).names)}
    for name in (*shapes, *constants):
        if name not in parameters:
            known = [min(p.names, default=p.node.friendly_name) for p in model.inputs]
            raise InputError(
                f"The model has no input {name!r}.{suggest(str(name), known)} Its inputs: {listing(known)}."
            )
    for name, dims in shapes.items():
        parameters[name].set_partial_shape(_narrowed(name, parameters[name], dims))
        parameters[name].validate_and_infer_types()
    for name, value in constants.items():
        parameter = parameters[name]
        array = _as_input(name, parameter, value)
        _narrowed(name, parameter, array.shape)
        parameter.output(0).replace(to_constant(array, parameter.get_friendly_name()).output(0))
        model.remove_parameter(parameter)
    try:
        model.validate_nodes_and_infer_types()
    except RuntimeError as error:
        raise InputError(
            f"The model does not work with what was fixed for {listing([*shapes, *constants])}: "
            f"{complaint(error)}. Give shapes and values that it takes."
        ) from error


def _narrowed(name: str, parameter: ov.op.Parameter, dims: Any) -> ov.PartialShape:
    declared = parameter.get_partial_shape()
    sizes = list(dims) if isinstance(dims, list | tuple | np.ndarray | ov.Shape) else None
    if sizes is None or not all(
        d is None or isinstance(d, str) or (isinstance(d, int | np.integer) and d >= -1) for d in sizes
    ):
        raise InputError(f"The shape {dims!r} for input {name!r} is not a list of sizes, such as [1, 3, 8].")
    asked = partial_shape(sizes)
    if not declared.compatible(asked):
        raise InputError(
            f"Input {name!r} has the shape {declared}, which {asked} does not fit. Give one that does."
        )
    if declared.rank.is_dynamic:
        return asked
    return ov.PartialShape([new if new.is_static else old for new, old in zip(asked, declared, strict=True)])


def _as_input(name: str, parameter: ov.op.Parameter, value: Any) -> np.ndarray:
    given, dtype = np.asarray(value), dtype_name(parameter.get_element_type())
    if dtype in (None, "string"):
        return given
    if given.dtype.kind in "biufV":
        with np.errstate(invalid="ignore"):
            array = given.astype(dtype)
        if parameter.get_element_type().is_real() or np.array_equal(array, given):
            return array
    raise InputError(
        f"Input {name!r} is {value_type(parameter.output(0))}, which cannot hold the {given.dtype} value "
        "given for it. Give a value of its type."
    )
