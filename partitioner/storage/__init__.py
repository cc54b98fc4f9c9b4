"""What outlives a process: saved plans, which every later release opens, and the cache, which it may not."""
