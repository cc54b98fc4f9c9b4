"""Decides whether and how inputs can be padded up to buckets without changing the answer."""
