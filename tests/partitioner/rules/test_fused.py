"""The rules for ONNX Runtime's own ops."""

import numpy as np
import pytest

from partitioner.driver import read_model
from partitioner.model.onnx import infer
from tests.oracle import floats
from tests.rule_checks import check_rule, rewritten, runner

from .one_node import fed, fits, node_model

RANDOM = np.random.default_rng(0)
X, ROW, OTHER = (2, 3, 16), floats(16), floats(16, seed=1)
FINITE = 3
"""The trials before those with infinities, at which a kernel's result depends on its order of summing."""


def ints(*shape, below, dtype=np.int32):
    return RANDOM.integers(below, size=shape).astype(dtype)


def packed_matmul(bits, columns, zeros, rows=6):
    blocks = -(-columns // 16)
    points = {
        "packed": ints(rows, -(-blocks * bits // 8), below=256, dtype=np.uint8),
        "floats": floats(rows, blocks),
    }.get(zeros)
    weight = ints(rows, blocks, 2 * bits, below=256, dtype=np.uint8)
    inputs = [(2, 3, columns), weight, floats(rows, blocks), points, None, floats(rows)]
    return "MatMulNBits", inputs, "y", {"bits": bits, "block_size": 16, "N": rows, "K": columns}


def group_query(tokens, past, lasts, total, packed=False, extra=(), **attributes):
    operands = (
        [(2, tokens, 128), None, None] if packed else [(2, tokens, 64), (2, tokens, 32), (2, tokens, 32)]
    )
    cache = [None if past is None else (2, 2, past, 16)] * 2
    inputs = [*operands, *cache, [np.int32(lasts)], np.int32(total), *extra]
    return "GroupQueryAttention", inputs, "y k v", {"num_heads": 4, "kv_num_heads": 2, **attributes}


TABLES = [floats(12, 8), floats(12, 8, seed=1)]
KEPT = np.int32([[1, 1, 0], [0, 1, 1]])
PROJECTION = [X, floats(16, 48) / 4, floats(48)]
HEADS = (2, 2, 4, 8)
CONV = [(1, 2, 5, 5), floats(4, 2, 3, 3)]
EMBED = [
    [ints(2, 3, below=9)],
    [ints(2, 3, below=2)],
    floats(9, 16),
    floats(5, 16),
    floats(2, 16),
    ROW,
    OTHER,
]
FORMS = {
    "fused_gelu_as_standard": [("Gelu", [X], "y", {}), ("BiasGelu", [X, ROW], "y", {})],
    "fast_gelu_as_tanh": [("FastGelu", [X], "y", {}), ("FastGelu", [X, ROW], "y", {})],
    "quick_gelu_as_sigmoid": [("QuickGelu", [X], "y", {}), ("QuickGelu", [(0, 3)], "y", {"alpha": 1.0})],
    "fused_conv_as_parts": [
        ("FusedConv", [*CONV, floats(4), (1, 4, 3, 3)], "y", {"activation": "Relu"}),
        ("FusedConv", CONV, "y", {"activation": "Clip", "activation_params": [0.0, 6.0], "pads": [1] * 4}),
        ("FusedConv", CONV, "y", {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}),
        ("FusedConv", CONV, "y", {"activation": "LeakyRelu", "activation_params": [0.3], "strides": [2, 1]}),
    ],
    "fused_gemm_as_parts": [
        (
            "FusedGemm",
            [(3, 4), floats(5, 4), floats(5)],
            "y",
            {"activation": "Relu", "transB": 1, "beta": 2.0},
        ),
        ("FusedGemm", [(3, 4), floats(4, 5)], "y", {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    ],
    "fused_matmul_as_parts": [
        ("FusedMatMul", [(2, 3, 4), (2, 5, 4)], "y", {"alpha": 0.25, "transB": 1}),
        (
            "FusedMatMul",
            [(4, 2, 3), (4, 2, 5)],
            "y",
            {"alpha": 3.0, "transA": 1, "transBatchA": 1, "transBatchB": 1},
        ),
    ],
    "packed_matmul_as_matmul": [
        packed_matmul(*form)
        for form in [
            (4, 32, None),
            (4, 40, "packed"),
            (4, 32, "floats"),
            (8, 32, "packed"),
            (2, 48, "packed"),
        ]
    ],
    "simplified_norm_as_standard": [
        ("SimplifiedLayerNormalization", [X, ROW], "y", {}),
        ("SimplifiedLayerNormalization", [X, floats(3, 16)], "y", {"axis": 1, "epsilon": 0.1}),
    ],
    "layer_norm_as_arithmetic": [("LayerNormalization", [X, ROW, OTHER], "y mean", {})],
    "skip_norm_as_standard": [
        ("SkipLayerNormalization", [X, X, ROW], "y", {}),
        ("SkipLayerNormalization", [X, (3, 16), ROW, OTHER, ROW], "y _ _ sum", {"epsilon": 0.1}),
    ],
    "skip_simplified_norm_as_standard": [
        ("SkipSimplifiedLayerNormalization", [X, X, ROW], "y", {}),
        ("SkipSimplifiedLayerNormalization", [X, X, ROW, OTHER], "y _ _ sum", {"epsilon": 0.1}),
    ],
    "embed_norm_as_standard": [
        ("EmbedLayerNormalization", [*EMBED, [np.int32([[1, 1, 0], [1, 0, 0]])]], "y count sum", {}),
        ("EmbedLayerNormalization", [*EMBED, None, [ints(1, 3, below=5)]], "y count", {}),
    ],
    "fused_attention_as_matmuls": [
        ("Attention", [*PROJECTION, [KEPT]], "y", {"num_heads": 2}),
        ("Attention", [*PROJECTION, [KEPT]], "y", {"num_heads": 2, "unidirectional": 1}),
        (
            "Attention",
            [*PROJECTION, [np.int32([2, 3])], None, (1, 2, 3, 3)],
            "y",
            {"num_heads": 2, "scale": 0.1},
        ),
        (
            "Attention",
            [*PROJECTION, [np.int32([2, 3, 0, 1])]],
            "y",
            {"num_heads": 2, "mask_filter_value": -3.0},
        ),
        ("Attention", [*PROJECTION, None, (2, *HEADS)], "y present", {"num_heads": 2, "unidirectional": 1}),
        ("Attention", PROJECTION, "y", {"num_heads": 2, "qkv_hidden_sizes": [12, 12, 24]}),
    ],
    "multi_head_attention_as_matmuls": [
        ("MultiHeadAttention", [X, X, X, floats(48), [KEPT]], "y", {"num_heads": 2}),
        (
            "MultiHeadAttention",
            [X, X, X, None, [ints(2, 3, 3, below=2) | np.eye(3, dtype=np.int32)]],
            "y",
            {"num_heads": 2},
        ),
        ("MultiHeadAttention", [X, X, X, None, [np.int32([1, 2])]], "y", {"num_heads": 2}),
        ("MultiHeadAttention", [X, HEADS, HEADS, floats(48), None, (2, 1, 3, 4)], "y", {"num_heads": 2}),
        (
            "MultiHeadAttention",
            [X, X, X, None, None, None, HEADS, HEADS],
            "y k v",
            {"num_heads": 2, "unidirectional": 1},
        ),
        ("MultiHeadAttention", [X, (2, 5, 16), (2, 5, 8)], "y", {"num_heads": 2}),
        (
            "MultiHeadAttention",
            [X, X, X, None, [np.int32([5, 7])], None, HEADS, HEADS],
            "y k v",
            {"num_heads": 2, "unidirectional": 1},
        ),
        (
            "MultiHeadAttention",
            [X, X, X, None, [KEPT]],
            "y",
            {"num_heads": 2, "unidirectional": 1, "mask_filter_value": -3.0},
        ),
    ],
    "fused_rotary_embedding_as_products": [
        ("RotaryEmbedding", [(2, 3, 32), [ints(2, 3, below=12, dtype=np.int64)], *TABLES], "y", {}),
        ("RotaryEmbedding", [(2, 2, 3, 16), [np.int64([4])], *TABLES], "y", {"interleaved": 1}),
        (
            "RotaryEmbedding",
            [(2, 3, 40), np.int64([1]), *TABLES],
            "y",
            {"num_heads": 2, "rotary_embedding_dim": 16},
        ),
    ],
    "group_query_attention_as_matmuls": [
        group_query(3, None, [2, 2], 3),
        group_query(3, 0, [2, 2], 3, packed=True, extra=TABLES, do_rotary=1),
        group_query(3, 8, [2, 2], 3, local_window_size=2, softcap=3.0),
        group_query(3, 0, [2, 1], 3),
        group_query(3, 0, [2, 1], 3, local_window_size=2),
        group_query(1, 4, [4, 2], 5, extra=TABLES, do_rotary=1, rotary_interleaved=1),
        group_query(1, 8, [5, 3], 6, extra=[None, None, None, (2, 1, 1, 6)], scale=0.1),
        group_query(
            1, 8, [5, 3], 6, extra=[*TABLES, [np.int64([[7], [1]])]], do_rotary=1, local_window_size=3
        ),
    ],
}
STANDARD_DOMAIN = ("SimplifiedLayerNormalization", "LayerNormalization")
ELEMENTWISE = ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
CASES = [pytest.param(rule, form, id=f"{rule}-{at}") for rule in FORMS for at, form in enumerate(FORMS[rule])]


def model_of(form, opset):
    op, inputs, outputs, attributes = form
    return node_model(
        op if op in STANDARD_DOMAIN else f"com.microsoft.{op}", inputs, outputs, opset, **attributes
    )


@pytest.mark.parametrize(("rule", "form"), CASES)
def test_a_rule_keeps_the_result_of_onnx_runtime_and_the_shapes_are_known(rule, form):
    for opset in (12, 23) if "norm" in rule or "gelu" in rule else (14,):
        model = model_of(form, opset)
        trials = fed(model, form[1], None if form[0] in ELEMENTWISE else FINITE)
        check_rule(rule, model, trials, 1e-4)
    graph, results = read_model(model, {}, {}).graph, runner(model)(trials[0])
    assert [graph.types[value].shape for value in graph.outputs] == [result.shape for result in results]


def test_a_packed_weight_is_not_unpacked_for_an_offer(monkeypatch):
    read = read_model(model_of(packed_matmul(4, 64, "packed"), 21), {}, {})
    monkeypatch.setattr(infer.Inference, "_fold", lambda *_: pytest.fail("A node was folded."))
    assert [offer.built_in for offer in read.offers(0)] == ["packed_matmul_as_matmul"]


def test_a_large_packed_weight_stays_packed():
    model = model_of(packed_matmul(4, 1024, "packed", rows=1024), 21)
    assert rewritten("packed_matmul_as_matmul", model).ByteSize() < 2 * model.ByteSize()


def test_an_output_that_the_rule_lacks_keeps_the_node():
    assert not fits("skip_norm_as_standard", "com.microsoft.SkipLayerNormalization", [X, X, ROW], "y mean")
