"""Runs compiled submodels as one program."""
