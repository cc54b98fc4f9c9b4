"""Finds the parts of a model that half precision would spoil, from its structure alone."""

from collections.abc import Iterable, Iterator

import numpy as np

from affinity.graph import op_set

from ..weights import tensor_array, tensor_type
from .halves import HalfType
from .schemas import COORDINATES
from .typed_graph import PORT, Step, TypedGraph, Use, Value, spread

MOVERS = op_set(
    f"""{PORT} Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Concat Split Slice Pad Where
    Gather GatherElements GatherND ScatterElements ScatterND Compress Trilu DepthToSpace SpaceToDepth
    ReverseSequence Dropout"""
)
"""The ops whose outputs hold their inputs' numbers unchanged."""

LAYERS_WITH_WEIGHTS = op_set("Conv ConvTranspose MatMul Gemm Einsum LSTM GRU RNN Attention")
_REDUCTIONS = op_set(
    """ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp CumSum
    CumProd GlobalAveragePool GlobalLpPool"""
)
_WHOLE_NORMS = op_set(
    """InstanceNormalization MeanVarianceNormalization LpNormalization LRN NegativeLogLikelihoodLoss
    SoftmaxCrossEntropyLoss"""
)
_ARITHMETIC = op_set("Add Sum Sub Mul Div Sqrt Pow Reciprocal Max Min Clip Log Neg Abs Cast CastLike")
_COMPARISONS = op_set("Equal Less LessOrEqual Greater GreaterOrEqual")
_NEED_EVERY_DIGIT = _COMPARISONS | op_set("Sin Cos Floor Ceil Round Mod")
_CHOICES = op_set("Shape Size ArgMax ArgMin TopK NonZero NonMaxSuppression") | _COMPARISONS
_QUANTISERS = op_set("QuantizeLinear DequantizeLinear")
_SIZES = {
    "Reshape": (1,),
    "Expand": (1,),
    "Tile": (1,),
    "Pad": (1,),
    "Split": (1,),
    "TopK": (1,),
    "Slice": (1, 2, 4),
    "Resize": (1, 2, 3),
    "Upsample": (1,),
    "Range": (0, 1, 2),
    "ConstantOfShape": (0,),
    "Loop": (0,),
}
_INTEGERS_BEYOND_HALF = ("int32", "int64", "uint32", "uint64")
_READ_BYTES = 2**18


def sensitive_steps(typed_graph: TypedGraph, half: HalfType) -> dict[Step, str]:
    """Return the steps that must stay float32, with reasons. O(nodes + edges). No large weight is read."""
    fixed = _constant_values(typed_graph)
    guards = [step for step in typed_graph.steps if _reads_tiny_constant(step, half)]
    reductions = [step for step in typed_graph.steps if step.op in _REDUCTIONS and step.writes[0].is_float]
    rules = {
        "its result becomes a shape or an index": _shapes_and_indices(typed_graph),
        "it computes exact numbers from integers": _exact_numbers(typed_graph),
        "it scales integers that may be beyond the range of half": _scaled_integers(typed_graph),
        "it is a reduction, or part of a norm": [
            *(step for step in typed_graph.steps if step.op in _WHOLE_NORMS),
            *_norms([*reductions, *_roots_of_squares(typed_graph)], fixed),
        ],
        f"it depends on a constant that would vanish in {half.dtype}": _norms(guards, fixed),
        f"it divides by a constant beyond the range of {half.dtype}": [
            step for step in typed_graph.steps if any(peak(value) > half.largest for value in _divisors(step))
        ],
    }
    return {step: reason for reason, steps in reversed(rules.items()) for step in steps}


def magnitudes(value: Value | None) -> np.ndarray:
    """Return the finite, non-zero magnitudes in a small float32 constant. Other values give none."""
    if not (value and value.is_float and value.constant and value.stored):
        return np.empty(0)
    if tensor_type(value.stored).nbytes > _READ_BYTES:
        return np.empty(0)
    sizes = np.abs(tensor_array(value.stored)).ravel()
    return sizes[np.isfinite(sizes) & (sizes > 0)]


def peak(value: Value | None) -> float:
    return float(magnitudes(value).max(initial=0.0))


def masked_stretches(kept: Iterable[Step], half: HalfType) -> Iterable[Step]:
    """Return the steps from a float32 one with a huge constant, such as a mask, to the softmax that reads it.

    Such a constant is not clamped, so a cast on the way would make infinities of it.
    """
    carriers = MOVERS | op_set("Add Sub Mul Cast ConstantOfShape")
    seeds = [step for step in kept if step.op in carriers and half.largest < _largest_constant(step) < np.inf]
    return spread(seeds, lambda step: _float_readers(step) if step.op in carriers else ())


def _largest_constant(step: Step) -> float:
    if step.op == "ConstantOfShape" and step.node.attribute and step.writes[0].is_float:
        return float(np.abs(tensor_array(step.node.attribute[0].t)).max(initial=0.0))
    return max(map(peak, _float_inputs(step)), default=0.0)


def _float_readers(step: Step) -> Iterator[Step]:
    return (use.step for value in step.writes if value.is_float for use in value.uses if use.step)


def _float_inputs(step: Step) -> list[Value]:
    return [use.value for use in step.reads if use.value.is_float]


def _content_inputs(step: Step) -> Iterator[Use]:
    """Return the inputs whose numbers, and not just whose shapes, end up in the result."""
    if step.op in ("Shape", "Size", "ConstantOfShape"):
        return iter(())
    reshapes = step.op in ("Reshape", "Expand", "Tile", "Slice", "CastLike")
    return (use for use in step.reads if not (reshapes and use.position))


def _constant_values(typed_graph: TypedGraph) -> set[Value]:
    """Return the values whose numbers do not depend on the numbers of any input."""
    fixed = {value for value in typed_graph.values if value.constant or value.stored}
    for step in typed_graph.steps:
        if step.op != PORT and all(use.value in fixed for use in _content_inputs(step)):
            fixed.update(step.writes)
    return fixed


def _upstream(values: Iterable[Value], stop: frozenset[str]) -> list[Step]:
    """Return the steps that compute `values`, back to but not including the ops in `stop`."""
    return list(
        spread(
            (value.producer for value in values if value.producer and value.producer.op not in stop),
            lambda step: (
                source
                for use in _content_inputs(step)
                if (source := use.value.producer) and source.op not in stop
            ),
        )
    )


def _shapes_and_indices(typed_graph: TypedGraph) -> list[Step]:
    """Return the steps that compute a shape, and those after the last layer that compute other integers."""
    sizes = [
        use.value
        for step in typed_graph.steps
        for use in step.reads
        if use.position in _SIZES.get(step.op, ())
    ]
    integers = [
        step.writes[0]
        for step in typed_graph.steps
        if step.op in ("Cast", "CastLike")
        and step.writes[0].dtype in _INTEGERS_BEYOND_HALF
        and _float_inputs(step)
    ]
    coordinates = [
        use.value
        for step in typed_graph.steps
        for use in step.reads
        if use.position in COORDINATES.get(step.op, ())
    ]
    return [
        *_upstream(sizes, _CHOICES),
        *_upstream([*integers, *coordinates], _CHOICES | LAYERS_WITH_WEIGHTS),
    ]


def _exact_numbers(typed_graph: TypedGraph) -> list[Step]:
    """Return the steps that take positions and lengths to a comparison, a rounding or a sine.

    These need every digit, and float16 cannot even hold 2049.
    """
    exact = {value for value in typed_graph.values if value.constant or value.dtype in _INTEGERS_BEYOND_HALF}
    for step in typed_graph.steps:
        tables = step.op in ("Gather", "DequantizeLinear", PORT)
        if not tables and all(use.value in exact for use in _content_inputs(step)):
            exact.update(step.writes)
    seeds = [
        step
        for step in typed_graph.steps
        if step.op in _NEED_EVERY_DIGIT and all(use.value in exact for use in step.reads)
    ]
    return list(spread(seeds, lambda step: (v.producer for v in _float_inputs(step) if v.producer)))


def _scaled_integers(typed_graph: TypedGraph) -> Iterator[Step]:
    """Yield each cast of wide integers, such as MatMulInteger's sums, and the scaling after it."""
    for cast in typed_graph.steps:
        if cast.op == "Cast" and cast.reads and cast.reads[0].value.dtype in _INTEGERS_BEYOND_HALF:
            accumulated = any(
                source.op in ("MatMulInteger", "ConvInteger", "Add") for source in cast.sources()
            )
            for step in _float_readers(cast):
                scales = [value for value in _float_inputs(step) if value.producer is not cast]
                shrinks = step.op == "Mul" and (accumulated or all(0 < peak(scale) < 1 for scale in scales))
                if shrinks or (step.op == "Div" and all(scale.constant for scale in scales) and scales):
                    yield from (cast, step)
                    yield from (source for source in step.sources() if source.op == "Mul")


def _grows(step: Step) -> bool:
    squares = step.op == "Mul" and len({use.value for use in step.reads}) == 1
    return squares or step.op in ("Pow", "Exp")


def _terms(step: Step) -> list[Step]:
    """Return the squares and exponentials that `step` adds up, and the steps between, to a small depth."""
    level = [step]
    seen: list[Step] = []
    for _ in range(3):
        sources = [value.producer for each in level for value in _float_inputs(each) if value.producer]
        if grown := [source for source in sources if _grows(source)]:
            found = set(grown)
            for between in reversed(seen):
                if not found.isdisjoint(between.sources()):
                    found.add(between)
                    grown.append(between)
            return grown
        level = [source for source in dict.fromkeys(sources) if source.op in MOVERS | {"Add", "Sum", "Cast"}]
        seen += level
    return []


def _roots_of_squares(typed_graph: TypedGraph) -> list[Step]:
    """Return the square roots of sums of squares that use no reduction, as in `sqrt(re * re + im * im)`."""
    return [step for step in typed_graph.steps if step.op == "Sqrt" and _terms(step)]


def _norms(seeds: list[Step], fixed: set[Value]) -> list[Step]:
    """Return `seeds`, the terms that they add, the arithmetic on their results, and what applies it."""
    stretch = dict.fromkeys(term for seed in seeds for term in (seed, *_terms(seed)))
    statistics = {value for seed in seeds for value in seed.writes}

    def only_statistics(step: Step) -> Iterator[Step]:
        for reader in _float_readers(step):
            if reader.op in _ARITHMETIC | MOVERS and all(
                value in statistics or value in fixed for value in _float_inputs(reader)
            ):
                statistics.update(reader.writes)
                yield reader

    chain = spread(seeds, only_statistics)
    stretch.update(chain)
    for applied in (reader for step in chain for reader in _float_readers(step)):
        if applied not in chain and applied.op in ("Sub", "Div", "Mul"):
            stretch[applied] = None
            for op in ("Mul", "Add") if applied.op != "Sub" else ():  # Runtimes fuse the gain and the bias.
                readers = list(applied.readers())
                if (
                    len(readers) == 1
                    and readers[0].op == op
                    and not fixed.isdisjoint(_float_inputs(readers[0]))
                ):
                    applied = readers[0]
                    stretch[applied] = None
    return list(stretch)


def _reads_tiny_constant(step: Step, half: HalfType) -> bool:
    """Tell whether a step reads an epsilon, a bound or a scale that half would round to zero, or nearly."""
    if step.op in _QUANTISERS:
        return bool(magnitudes(step.input(1)).min(initial=np.inf) < half.smallest)
    if step.op in _ARITHMETIC or step.op in _COMPARISONS or step.op == "Where":
        return any(0 < peak(value) < half.smallest for value in _float_inputs(step))
    return False


def _divisors(step: Step) -> list[Value]:
    position = {"Div": 1, "Mod": 1, "BatchNormalization": 4, "QuantizeLinear": 1}.get(step.op)
    return [use.value for use in step.reads if use.position == position]
