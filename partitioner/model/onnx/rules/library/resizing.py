"""Holds the rule for Resize and Upsample, whose positions and weights are constants on static axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..axes import LARGEST_TABLE, MOST_TERMS, along, scaled, take, total
from ..builder import Builder, NotApplicable, Value, require
from ..rule import rule

_F: Any = np.float32
"""Positions are computed in float32, as runtimes do, since its rounding decides which element is nearest."""


@dataclass(frozen=True)
class _Axis:
    axis: int
    length: int
    new_length: int
    scale: np.float32
    region: tuple[Any, Any]


@rule("Resize", "Upsample")
def resize_as_gathers(g: Builder, x: Value, *others: Value | None) -> Value:
    """Resize one axis after another, as a weighted sum of elements that are picked at constant positions."""
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "by_direction"}
    settings = {**old, **g.attributes}
    require(x.is_float or settings["mode"] == "nearest", "runtimes round integers in different ways")
    outside = []
    for each in sorted(_axes(g, x, others), key=lambda each: each.scale):
        require(0 < each.new_length <= LARGEST_TABLE and each.length > 0)
        places = _places(each, settings["coordinate_transformation_mode"])
        if settings["mode"] == "nearest":
            x = take(x, each.axis, np.clip(_nearest(places, each, settings), 0, each.length - 1))
        else:
            taps, weights = _table(places, each, settings)
            columns = zip(taps.T, weights.T, strict=True)
            x = total([scaled(take(x, each.axis, at), each.axis, weight) for at, weight in columns])
        if settings["coordinate_transformation_mode"] == "tf_crop_and_resize":
            outside.append(along(x, each.axis, (places < 0) | (places > each.length - 1)))
    for mask in filter(np.any, outside):
        x = g.Where(mask, settings["extrapolation_value"], x)
    return x


def _axes(g: Builder, x: Value, others: tuple[Value | None, ...]) -> list[_Axis]:
    """Return the axes that change."""
    given = [None] * (g.opset < 11) + [*others, None, None, None]
    region, scales, sizes = (each if each and each.info.type.shape != (0,) else None for each in given[:3])
    axes = [axis % x.rank for axis in g.attributes.get("axes") or range(x.rank)]
    crops = g.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    ends = _F(region.content).reshape(2, -1).T.tolist() if crops and region else [[0, 1]] * len(axes)
    lengths: Any
    if sizes:
        lengths, policy = sizes.content, g.attributes.get("keep_aspect_ratio_policy", "stretch")
        require(all(x.size(axis) for axis in axes))
        factors = _F(lengths) / _F([x.size(axis) for axis in axes])
        if policy != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            lengths = np.floor(factors * _F([x.size(axis) for axis in axes]) + 0.5)
    else:
        factors = _F(scales.content if scales else g.attributes.get("scales", ()))
        require(len(factors) == len(axes))
        lengths = [f * _F(x.size(axis)) if f != 1 else None for axis, f in zip(axes, factors, strict=True)]
    found = []
    for axis, length, factor, (start, end) in zip(axes, lengths, factors, ends, strict=True):
        if (start, end) != (0, 1):
            require(sizes and factor != 1, "runtimes differ on the size of this cropped axis")
        if factor != 1:
            found.append(_Axis(axis, x.size(axis), int(length), factor, (_F(start), _F(end))))
    same = [each.new_length == each.length for each in found]
    differ = any(same) and (all(same) or g.attributes.get("antialias"))
    require(not differ, "runtimes differ on scales that leave the size as it is")
    declared = g.node.outputs[0] and g.node.outputs[0].shape
    agrees = not declared or all(declared[each.axis] in (None, each.new_length) for each in found)
    require(agrees, "runtimes round the new size in different ways")
    return found


def _places(each: _Axis, mode: str) -> np.ndarray:
    """Return the position in the input of each element of the result."""
    at, last, steps = np.arange(each.new_length, dtype=_F), _F(each.length - 1), _F(each.new_length - 1)
    centred, (start, end) = (at + _F(0.5)) / each.scale - _F(0.5), each.region
    match mode:
        case "half_pixel":
            return centred
        case "pytorch_half_pixel":
            return centred if steps else at
        case "half_pixel_symmetric":
            shift = _F(each.length / 2) * (1 - _F(each.new_length) / (each.scale * _F(each.length)))
            return shift + (at + _F(0.5)) / each.scale - _F(0.5)
        case "asymmetric":
            return at / each.scale
        case "tf_half_pixel_for_nn":
            return (at + _F(0.5)) / each.scale
        case "align_corners":
            return at * last / steps if steps else at
        case "tf_crop_and_resize":
            return (
                start * last + at * (end - start) * last / steps if steps else at + (start + end) * last / 2
            )
    raise NotApplicable(f"the coordinate mode {mode!r} is unknown")


def _nearest(places: np.ndarray, each: _Axis, settings: Mapping[str, Any]) -> np.ndarray:
    mode, exact = settings["nearest_mode"], places.astype(np.float64)
    if mode == "by_direction":  # Before opset 11.
        mode = "ceil" if each.scale < 1 else "floor"
    if mode.startswith("round"):
        return np.ceil(exact - 0.5) if mode == "round_prefer_floor" else np.floor(exact + 0.5)
    return np.floor(exact) if mode == "floor" else np.ceil(exact)


def _table(places: np.ndarray, each: _Axis, settings: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions that each element of the result reads, and their weights, one row for each."""
    cubic = settings["mode"] == "cubic"
    squeeze = min(float(each.scale), 1) if settings.get("antialias") else 1
    reach = int(np.ceil((2 if cubic else 1) / squeeze))
    require(2 * reach <= MOST_TERMS and 2 * reach * each.new_length <= LARGEST_TABLE)
    taps = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distances = np.abs(taps - places[:, None].astype(np.float64)) * squeeze
    weights = _cubic(distances, settings["cubic_coeff_a"]) if cubic else np.maximum(1 - distances, 0)
    if settings.get("exclude_outside"):
        weights[(taps < 0) | (taps >= each.length)] = 0
    weights[weights.sum(axis=1) == 0, 0] = 1  # Such a row lies outside, and gets the extrapolation value.
    weights /= weights.sum(axis=1, keepdims=True)
    used = weights.any(axis=0)
    taps, weights = np.clip(taps, 0, each.length - 1)[:, used], weights[:, used]
    # A weight of 0 would turn an infinity into NaN, so the row's heaviest tap shares its weight with it.
    heaviest = weights.argmax(axis=1)[:, None]
    shared = (weights == 0) | (np.arange(weights.shape[1]) == heaviest)
    share = weights.max(axis=1, keepdims=True) / shared.sum(axis=1, keepdims=True)
    return np.where(shared, np.take_along_axis(taps, heaviest, 1), taps), np.where(shared, share, weights)


def _cubic(d: np.ndarray, a: float) -> np.ndarray:
    """Return Keys' cubic weight at each distance."""
    return np.where(
        d < 1, (d - 1) * ((a + 2) * d * d - d - 1), np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0)
    )
