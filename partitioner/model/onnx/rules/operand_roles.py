"""Tells which inputs of an op hold the elements that it moves."""

_FIRST, _ALL = slice(1), slice(None)
MOVED: dict[str, slice] = {
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "Compress", "Slice", "Split"), _FIRST),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Transpose"), _FIRST),
    **dict.fromkeys(("Expand", "Tile", "DepthToSpace", "SpaceToDepth", "ReverseSequence", "Trilu"), _FIRST),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), slice(0, 3, 2)),
    "Concat": _ALL,
    "Where": slice(1, 3),
}
"""For each op that computes no new element, the inputs whose elements it passes on.

Pad and Trilu may also fill in zeros, and the scatters do compute if they have a `reduction`.
"""
