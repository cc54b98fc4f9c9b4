"""What users call. Each front is a thin adapter over the driver and a session."""
