"""The rules for the standard ops of attention, and for the losses."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.oracle import check, floats, layout
from tests.rule_checks import check_rule, rewritten

from .one_node import check_node, fed, fits, node_model

RANDOM = np.random.default_rng(0)
Q, K, V = (2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 6)
PAST = [(2, 2, 2, 8), (2, 2, 2, 6)]
SEEN = (RANDOM.random((2, 1, 3, 5)) < 0.6) & np.array([[True], [False], [True]])
ATTENTION = {
    "grouped": ([Q, K, V], "y", {}),
    "flat": ([(2, 3, 32), (2, 5, 16), (2, 5, 12)], "y", {"q_num_heads": 4, "kv_num_heads": 2, "scale": 2.0}),
    "causal": ([Q, K, V], "y _ _ s", {"is_causal": 1, "softcap": 2.0, "qk_matmul_output_mode": 2}),
    "bools": ([Q, K, V, [SEEN]], "y _ _ s", {"qk_matmul_output_mode": 3, "softmax_precision": 11}),
    "constant bools": ([Q, K, V, SEEN], "y", {"is_causal": 1}),
    "floats": ([Q, K, V, [np.where(SEEN, floats(2, 1, 3, 5), -np.inf)]], "y", {}),
    "short mask": ([Q, K, V, (3, 4)], "y", {}),
    "past": ([Q, K, V, (3, 7), *PAST], "y k v s", {"is_causal": 1}),
    "no past yet": ([Q, K, V, None, (2, 2, 0, 8), (2, 2, 0, 6)], "y k v", {"is_causal": 1}),
    "padded cache": ([Q, K, V, None, None, None, [np.int64([2, 5])]], "y", {"is_causal": 1}),
    "window": ([Q, K, V, None, *PAST], "y k v", {"left_window_size": 1, "right_window_size": 2}),
    "no queries": ([(2, 4, 0, 8), K, V], "y", {"is_causal": 1}),
    "open": (
        [
            ("b", 4, "s", 8),
            ("b", 2, "t", 8),
            ("b", 2, "t", 6),
            ("s", "m"),
            ("b", 2, "p", 8),
            ("b", 2, "p", 6),
        ],
        "y k v",
        {"is_causal": 1},
    ),
}


def reference(model):
    evaluator = ReferenceEvaluator(model)
    return np.errstate(all="ignore")(lambda inputs: evaluator.run(None, inputs))


@pytest.mark.parametrize("form", ATTENTION)
def test_attention_as_matmuls(form):
    # ONNX Runtime refuses some of these forms, so ONNX's reference is the judge.
    inputs, outputs, attributes = ATTENTION[form]
    model = node_model("Attention", inputs, outputs, 25, **attributes)
    # That, ONNX's function and ONNX Runtime all differ on infinite scores, so only NaN is put in the queries.
    trials = fed(model, inputs, 3)
    trials.append(trials[0] | {"x0": np.where(trials[0]["x0"] > 2, np.nan, trials[0]["x0"])})
    check_rule("attention_as_matmuls", model, trials, 1e-4, reference(model))


@pytest.mark.parametrize("opset", [23, 24])
def test_attention_as_matmuls_agrees_with_onnx_runtime(opset):
    inputs = [Q, K, V, (3, 7), *PAST]
    check_node("attention_as_matmuls", "Attention", inputs, "y k v", opset, 3, 1e-4, is_causal=1)


@pytest.mark.parametrize("hiding", [False, -np.inf, np.finfo(np.float32).min])
def test_a_query_that_sees_no_key_gives_zeros_also_on_qnn(hiding, qnn):
    mask = SEEN if hiding is False else np.where(SEEN, np.float32(0), np.float32(hiding))
    inputs = [Q, K, V, [mask]]
    model = node_model("Attention", inputs, opset=23)
    check_rule("attention_as_matmuls", model, trials := fed(model, inputs, 1))
    assert layout(check(rewritten("attention_as_matmuls", model), trials[0], [qnn, "ORT:CPU"], 5e-3)) == [qnn]


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([(2, 4, 3, 8), floats(9, 4), floats(9, 4, seed=1), [RANDOM.integers(9, size=(2, 3))]], {}),
        ([("b", "s", 32), ("b", "s", 2), ("b", "s", 2)], {"num_heads": 4, "rotary_embedding_dim": 4}),
        ([(2, 4, 0, 8), (2, 0, 4), (2, 0, 4)], {}),
    ],
)
def test_rotary_embedding_as_products(inputs, attributes, interleaved):
    model = node_model("RotaryEmbedding", inputs, opset=23, interleaved=interleaved, **attributes)
    check_rule("rotary_embedding_as_products", model, fed(model, inputs, 3))
    # ONNX Runtime fuses a product with a sum, so that it overflows later than ONNX's definition does.
    check_rule("rotary_embedding_as_products", model, fed(model, inputs), oracle=reference(model))


@pytest.mark.parametrize(
    ("kind", "others"),
    [
        ("linear", []),
        ("gated", [(2, 2, 4, 5), -abs(floats(2, 3, 8))]),
        ("delta", [None, None, floats(2, 3, 1)]),
        ("gated_delta", [(2, 2, 4, 5), -abs(floats(2, 3, 2)), floats(2, 3, 2)]),
    ],
)
def test_linear_attention_unrolled(kind, others):
    inputs, counts = [(2, 3, 16), (2, 3, 8), (2, 3, 10), *others], {"q_num_heads": 4, "kv_num_heads": 2}
    check_node(
        "linear_attention_unrolled", "LinearAttention", inputs, "y s", 27, 3, update_rule=kind, **counts
    )


@pytest.mark.parametrize("tokens", [0, 1000, "open"])
def test_a_recurrence_is_unrolled_only_for_a_few_tokens(tokens):
    attributes = {"update_rule": "linear", "q_num_heads": 1, "kv_num_heads": 1}
    assert not fits(
        "linear_attention_unrolled", "LinearAttention", [(1, tokens, 4)] * 3, "y s", 27, **attributes
    )


@pytest.mark.parametrize("activation", ["none", "silu"])
@pytest.mark.parametrize(
    "others", [[floats(3, 1, 1)], [floats(3, 1, 4), floats(3)], [floats(3, 1, 4), None, (2, 3, 3)]]
)
def test_causal_conv_as_conv(others, activation):
    check_node(
        "causal_conv_as_conv", "CausalConvWithState", [(2, 3, 2), *others], "y s", 27, activation=activation
    )


@pytest.mark.parametrize(
    ("rule", "op", "outputs"),
    [
        ("likelihood_loss_as_gather", "NegativeLogLikelihoodLoss", "y"),
        ("cross_entropy_as_gather", "SoftmaxCrossEntropyLoss", "y logs"),
    ],
)
@pytest.mark.parametrize(
    ("shape", "weight", "opset", "attributes"),
    [
        (("n", 4), None, 12, {}),
        ((3, 4, 2), abs(floats(4)), 13, {"ignore_index": 1}),
        ((3, 4, 2), None, 22, {"ignore_index": 2}),
        ((3, 4, 2, 1, 2, 2), floats(4), 22, {"reduction": "none", "ignore_index": 0}),
        ((3, 4, "n"), floats(4), 13, {"reduction": "sum"}),
    ],
)
def test_losses(rule, op, outputs, shape, weight, opset, attributes):
    sizes = [size if isinstance(size, int) else 3 for size in (shape[0], *shape[2:])]
    inputs = [
        shape,
        [np.random.default_rng(1).integers(4, size=sizes)],
        *([] if weight is None else [weight]),
    ]
    check_node(rule, op, inputs, outputs, opset, **attributes)
