"""Compiles a plan into a program. It returns what failed, and never plans."""
