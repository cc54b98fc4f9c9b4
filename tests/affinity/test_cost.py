"""Placement by cost, against brute force."""

import statistics

import pytest

from tools.benchmark.placement import cost_gaps


@pytest.mark.parametrize("devices", [2, 3])
def test_the_cheapest_labels_are_near_the_optimum(devices):
    gaps = cost_gaps(devices, graphs=25)
    assert min(gaps) > -1e-9 and statistics.mean(gaps) < 0.02
