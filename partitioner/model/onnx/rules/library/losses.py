"""Holds the rules for the two loss ops. Their functions in ONNX keep ranks that devices refuse."""

from ..builder import Builder, Value, require
from ..rule import rule


@rule("NegativeLogLikelihoodLoss")
def likelihood_loss_as_gather(g: Builder, x: Value, target: Value, weight: Value | None = None) -> Value:
    """Write NegativeLogLikelihoodLoss as a GatherElements of rank 3, which picks each target's entry."""
    return _loss(g, _flat(g, x), target, weight)


@rule("SoftmaxCrossEntropyLoss")
def cross_entropy_as_gather(g: Builder, x: Value, target: Value, weight: Value | None = None) -> list[Value]:
    """Write SoftmaxCrossEntropyLoss as a LogSoftmax and a GatherElements, both of rank 3."""
    classes_last = g.Transpose(_flat(g, x), perm=[0, 2, 1])
    logs = g.Transpose(g.LogSoftmax(classes_last, axis=2), perm=[0, 2, 1])
    return [_loss(g, logs, target, weight), _shaped_as(g, logs, x)]


def _flat(g: Builder, x: Value) -> Value:
    require(x.rank >= 2 and 0 not in (x.info.type.shape or ()), "the input is empty")
    return g.Reshape(x, shape=[0, 0, -1])


def _shaped_as(g: Builder, x: Value, other: Value) -> Value:
    return x.reshape(other.shape) if other.info.type.static else g.Reshape(x, g.Shape(other))


def _loss(g: Builder, logs: Value, target: Value, weight: Value | None) -> Value:
    classes, ignored = g.Reshape(target, shape=[0, 1, -1]), None
    if (index := g.attributes.get("ignore_index")) is not None:
        require(classes.dtype == "int64" or abs(index) < 2**31)
        ignored = g.Equal(classes, index)
        classes = g.Where(ignored, 0, classes)
    loss, shares = -g.GatherElements(logs, classes, axis=1), weight and g.Gather(weight, classes)
    if shares:
        loss = loss * shares
    if ignored:
        loss, shares = g.Where(ignored, 0, loss), g.Where(ignored, 0, shares or g.constant(1, logs.dtype))
    if g.attributes["reduction"] == "none":
        return _shaped_as(g, loss, target)
    if g.attributes["reduction"] == "sum":
        return g.ReduceSum(loss, keepdims=0)
    mean = g.ReduceMean(loss, keepdims=0)  # A quotient of means, since the sums may overflow.
    return mean / g.ReduceMean(shares, keepdims=0) if shares else mean
