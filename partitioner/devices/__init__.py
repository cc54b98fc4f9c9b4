"""Devices as the user names or describes them, and the backends that they resolve to."""

from .device import Costs, Device
from .fields import nbytes as parse_size
from .names import DeviceList, canonical
from .profile import example_profiles, load_profile
from .resolve import available_devices, resolve_devices, targets_named
from .target import Target

__all__ = [
    "Costs",
    "Device",
    "DeviceList",
    "Target",
    "available_devices",
    "canonical",
    "example_profiles",
    "load_profile",
    "parse_size",
    "resolve_devices",
    "targets_named",
]
