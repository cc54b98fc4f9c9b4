"""Turns a plan's devices into their stored form, and back."""

import msgspec

from runtime import Capabilities

from ..core.device import READERS, Device
from ..core.target import Target
from ..plumbing.plain import plain
from . import schema


def device_record(target: Target) -> schema.Device:
    profile = {key: getattr(target.device, key) for key in READERS}
    return schema.Device(
        name=target.name,
        typed=target.typed,
        device=plain({key: value for key, value in profile.items() if value is not None}),
        backend=target.backend_name,
        options=plain(target.options),
        own_defaults=target.allow_low_precision,
        standing_in=target.standing_in,
        precision=target.precision,
        traits=traits_record(target.capabilities),
        more_traits=msgspec.convert(target.capabilities, schema.MoreTraits, from_attributes=True),
    )


def traits_record(capabilities: Capabilities) -> schema.Traits:
    return msgspec.convert(capabilities, schema.Traits, from_attributes=True)


def target_of(record: schema.Device) -> Target:
    """Return the target that was stored. No device is opened."""
    more = record.more_traits or _implied_by_name(record.traits)
    return Target(
        name=record.name,
        typed=record.typed,
        device=Device(**record.device),
        backend_name=record.backend,
        options=record.options,
        allow_low_precision=record.own_defaults,
        capabilities=Capabilities(**msgspec.structs.asdict(record.traits), **msgspec.structs.asdict(more)),
        standing_in=record.standing_in,
        precision=record.precision,
    )


def _implied_by_name(traits: schema.Traits) -> schema.MoreTraits:
    """Return the capabilities that release 0.1 did not store, since they followed from the device's name."""
    return schema.MoreTraits(
        needs_rank=traits.name.startswith("OV:"),
        refuses_shape_arithmetic=traits.name.startswith("ORT:") and traits.kind != "CPU",
        reference_for=("onnx",) if traits.name == "ORT:CPU" else (),
    )
