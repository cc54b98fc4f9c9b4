"""Checks `partitioner exec` on programs that use other projects' libraries. See `tools/libraries`."""
