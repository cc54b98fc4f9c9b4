"""Labels nodes with devices. Pure: it runs nothing and knows no model format."""

from .verdict import Decision, Verdict

__all__ = ["Decision", "Verdict"]
