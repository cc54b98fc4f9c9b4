"""Builds `report.html`, a single file that works offline."""

from .sections import report_html

__all__ = ["report_html"]
