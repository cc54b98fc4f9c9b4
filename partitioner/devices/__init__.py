"""Turns the devices that the user names or describes into targets, and opens their backends."""

from .backends import Backends
from .names import DeviceList, canonical, targets_in_argument, targets_named
from .profile import example_profiles, load_profile
from .resolve import available_devices, resolve_devices

__all__ = [
    "Backends",
    "DeviceList",
    "available_devices",
    "canonical",
    "example_profiles",
    "load_profile",
    "resolve_devices",
    "targets_in_argument",
    "targets_named",
]
