"""The errors and the warning that users meet. Each names the object, the cause and the next step."""


class PartitionerError(RuntimeError):
    """The base of every error that this package raises on purpose. OpenVINO's are `RuntimeError`s too."""


class ModelError(PartitionerError, ValueError):
    """The model cannot be read, is malformed, or is beyond a stated limit."""


class OptionError(PartitionerError, ValueError):
    """An argument has a value that cannot be used."""


class DeviceError(PartitionerError, ValueError):
    """A device is unknown, missing or unusable."""


class ProfileError(DeviceError):
    """A device profile is unreadable, or has a wrong key or value."""


class PinError(PartitionerError, ValueError):
    """A pin matches nothing, or names a device that refuses the node."""


class InputError(PartitionerError, ValueError):
    """An input, or a fixed shape or value for one, has the wrong name, type or shape."""


class SavedPlanError(PartitionerError, ValueError):
    """A saved plan cannot be written or opened."""


class UnsupportedError(PartitionerError):
    """No listed device can run a node."""


class CompileError(PartitionerError):
    """A device claimed nodes and failed to compile them, and no fallback is allowed or left."""


class RunError(PartitionerError):
    """A subgraph failed while it ran."""


class AccuracyError(PartitionerError):
    """No plan meets the tolerance."""


class MemoryBudgetError(PartitionerError):
    """The model does not fit the devices' memory."""


class PartitionerWarning(UserWarning):
    """Something differs from what was asked for. The result is still right."""
