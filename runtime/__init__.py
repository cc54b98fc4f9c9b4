"""Devices and execution. Importing this loads no inference runtime."""

from .contract import Backend, Executable, Port, Refusal, Submodel, Traits, Tuning, Unavailable

__all__ = ["Backend", "Executable", "Port", "Refusal", "Submodel", "Traits", "Tuning", "Unavailable"]
