"""Places nodes by their times and those of hand-overs, for the objectives `latency` and `throughput`."""
