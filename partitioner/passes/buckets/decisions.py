"""Finds the scores from which a model takes decisions, such as a label or the boxes to keep."""

from affinity.graph import ABSENT, SIZES, Graph, op_set

_DECIDING = op_set(
    """ArgMax ArgMin TopK Hardmax Sign Round Floor Ceil Ceiling NonZero Greater GreaterOrEqual GreaterEqual
    Less LessOrEqual LessEqual NonMaxSuppression MulticlassNms MatrixNms NMSRotated DetectionOutput
    CTCGreedyDecoder CTCGreedyDecoderSeqLen"""
)


def scores_of(graph: Graph) -> list[int]:
    """Return the floats that are computed from the content of inputs, and that a deciding node reads.

    On generated inputs a label seldom changes and a detector finds nothing, so only these show mixing.
    """
    from_content, found = set(graph.inputs), dict[int, None]()
    for node in graph.placed:
        reads = [value for value in graph.reads[node] if value in from_content]
        if reads and graph.ops[node] not in SIZES:
            from_content.update(value for value in graph.writes[node] if value != ABSENT)
        if graph.ops[node] in _DECIDING:
            found |= {value: None for value in reads if "float" in str(graph.types[value].dtype)}
    return [value for value in found if graph.producer[value] != ABSENT and value not in graph.outputs]
