"""Compiles a plan into a program, or returns what failed. It never plans."""
