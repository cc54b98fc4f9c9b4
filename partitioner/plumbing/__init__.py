"""Holds the general-purpose code: text for messages, tables, atomic files and progress reports."""
