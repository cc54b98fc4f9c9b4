"""Placement by time: what nodes and hand-overs cost, and the objectives `latency` and `throughput`."""
