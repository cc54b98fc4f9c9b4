"""Holds what users call. Each front end is a thin adapter over the driver and a session."""
