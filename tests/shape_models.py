"""Small models with open dimensions."""

import numpy as np
import openvino as ov

from partitioner import Device
from tests.oracle import floats, parse

NPU = Device("NPU", "ORT:CPU", static_shapes=True)
OV_NPU = Device("NPU", "OV:CPU", static_shapes=True)


def in_format(model, native):
    """The model and its devices, in OpenVINO's format if `native`, which loses the names of dimensions."""
    if native:
        return ov.Core().read_model(model.SerializeToString()), [OV_NPU, "OV:CPU"]
    return model, [NPU, "ORT:CPU"]


def dense(width=4):
    return parse(
        f"g (float[rows, {width}] x) => (float[rows, {width}] y) {{ m = MatMul(x, w) y = Tanh(m) }}",
        w=floats(width, width),
    )


def encoder():
    """Self-attention under a mask, then the mean of the real positions."""
    return parse(
        """g (int64[batch, length] ids, int64[batch, length] mask)
            => (float[batch, length, 8] tokens, float[batch, 8] pooled)
        <float one = {1}, float far = {-1e9}, int64[1] axis1 = {1}, int64[1] axis2 = {2}> {
            e = Gather(table, ids)
            keys = Transpose<perm = [0, 2, 1]>(e)
            scores = MatMul(e, keys)
            seen = Cast<to = 1>(mask)
            hidden = Sub(one, seen)
            penalty = Mul(hidden, far)
            row = Unsqueeze(penalty, axis1)
            masked = Add(scores, row)
            weights = Softmax(masked)
            tokens = MatMul(weights, e)
            column = Unsqueeze(seen, axis2)
            real = Mul(tokens, column)
            total = ReduceSum<keepdims = 0>(real, axis1)
            number = ReduceSum(seen, axis1)
            pooled = Div(total, number)
        }""",
        table=floats(50, 8) / 2,
    )


def sentences(batch, length, seed=0):
    random = np.random.default_rng([seed, batch, length])
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    return {"ids": random.integers(0, 50, (batch, length)), "mask": mask.astype(np.int64)}


def decoder(total="past + new", positions=True):
    """One causal layer with a cache. Without `positions`, it counts them from the length of the cache."""
    return parse(
        f"""g (int64[1, new] input_ids, int64[1, "{total}"] attention_mask,
               {"int64[1, new] position_ids," if positions else ""} float[1, past, 8] past_key_values)
            => (float[1, new, 50] logits, float[1, ?, 8] present)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] axis1 = {{1}}, float far = {{-1e9}}> {{
            before = Shape(past_key_values)
            start = Gather(before, one)
            sizes = Shape(input_ids)
            number = Gather(sizes, one)
            end = Add(start, number)
            rows = Range(start, end, one)
            columns = Range(zero, end, one)
            word = Gather(table, input_ids)
            place = Gather(places, {"position_ids" if positions else "rows"})
            e = Add(word, place)
            present = Concat<axis = 1>(past_key_values, e)
            keys = Transpose<perm = [0, 2, 1]>(present)
            scores = MatMul(e, keys)
            upright = Unsqueeze(rows, axis1)
            earlier = LessOrEqual(columns, upright)
            real = Cast<to = 9>(attention_mask)
            allowed = And(earlier, real)
            masked = Where(allowed, scores, far)
            weights = Softmax(masked)
            mixed = MatMul(weights, present)
            logits = MatMul(mixed, head)
        }}""",
        table=floats(50, 8) / 2,
        places=floats(200, 8, seed=1) / 2,
        head=floats(8, 50, seed=2),
    )


def generate(step, prompt, most):
    """Greedy decoding with `decoder`. Gives the tokens and the last cache."""
    cache, new, tokens = np.zeros((1, 0, 8), np.float32), prompt, []
    for _ in range(most):
        done, end = cache.shape[1], cache.shape[1] + len(new)
        logits, cache = step(
            {
                "input_ids": np.array([new]),
                "attention_mask": np.ones((1, end), np.int64),
                "position_ids": np.arange(done, end)[None],
                "past_key_values": cache,
            }
        )
        new = [int(logits[0, -1].argmax())]
        tokens += new
    return tokens, cache


def detector():
    """A layer, a choice of rows that depends on data, and a layer on those rows that reads their number."""
    return parse(
        """g (float[rows, 4] x) => (float[?, 2, 2] y, float[rows, 4] backbone, float[?, 2, 2] again)
        <float zero = {0}, int64 first = {0}, int64[1] axis0 = {0}, int64[2] square = {2, 2}> {
            backbone = MatMul(x, w)
            score = Gather<axis = 1>(x, first)
            good = Greater(score, zero)
            found = NonZero(good)
            chosen = Squeeze(found, axis0)
            boxes = Gather(backbone, chosen)
            head = MatMul(boxes, w)
            number = Shape(chosen)
            shape = Concat<axis = 0>(number, square)
            folded = Reshape<allowzero = 1>(head, shape)
            y = Tanh(folded)
            again = Identity(y)
        }""",
        w=floats(4, 4),
    )


def with_hits(rows, hits):
    """An input of `detector` in which so many rows are chosen."""
    x = floats(rows, 4, seed=hits)
    x[:, 0] = np.where(np.arange(rows) < hits, 1, -1)
    return {"x": x}
