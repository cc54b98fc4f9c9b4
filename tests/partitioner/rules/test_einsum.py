"""The rule for Einsum."""

import random
from functools import partial

import numpy as np
import pytest

from tests.math_checks import in_double, ordinary, without_ends
from tests.oracle import parse
from tests.rule_checks import check_rule, rewritten


def einsum(equation, shapes):
    names = "xuvw"[: len(shapes)]
    ports = ", ".join(f"float{f'[{s}]' if s else ''} {n}" for s, n in zip(shapes, names, strict=True))
    return parse(f'g ({ports}) => (y) {{ y = Einsum<equation = "{equation}">({", ".join(names)}) }}')


def check(equation, shapes, inputs=ordinary):
    model = einsum(equation, shapes)
    check_rule("einsum_as_matmul", model, inputs(model), 1e-4, in_double(partial(np.einsum, equation)))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", ["2,3,4,5", "2,3,6,5"]),
        ("bqhd, bkhd -> bhqk", ["n,n,2,5", "n,n,2,5"]),
        ("bqc,bchw->bqhw", ["n,4,5", "n,5,n,n"]),
        ("...ij,...jk", ["2,1,3,4", "5,4,2"]),
        ("ij,jk", ["0,3", "3,2"]),
        ("ij,jk", ["2,0", "0,2"]),
        ("i,j->ji", ["n", "4"]),
        ("i,i", ["n", "n"]),
        ("...ii->...i", ["2,4,4"]),
        ("iii", ["3,3,3"]),
        ("bA", ["2,3"]),
        (",i->i", ["", "4"]),
    ],
)
def test_einsum_as_matmul(equation, shapes):
    check(equation, shapes, without_ends)


def test_an_axis_of_length_one_is_broadcast():
    check("ij,jk->ik", ["3,1", "4,2"])
    check("bij,bjk->bik", ["5,3,4", "1,4,2"])


def test_random_equations():
    chance = random.Random(0)
    for _ in range(40):
        sizes = {label: chance.choice("1234n") for label in "abcde"}
        terms = [chance.sample("abcde", chance.randint(1, 4)) for _ in range(chance.randint(1, 3))]
        used = sorted({label for term in terms for label in term})
        result = "".join(chance.sample(used, chance.randint(0, len(used))))
        check(f"{','.join(map(''.join, terms))}->{result}", [",".join(map(sizes.get, t)) for t in terms])


def test_attention_becomes_one_transpose_and_one_matmul():
    after = rewritten("einsum_as_matmul", einsum("bhqd,bhkd->bhqk", ["1,3,4,5", "1,3,6,5"]))
    assert [node.op_type for node in after.graph.node] == ["Transpose", "MatMul"]
