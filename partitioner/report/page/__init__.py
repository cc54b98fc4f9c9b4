"""`report.html`: one file that works offline."""

from .sections import report_html

__all__ = ["report_html"]
