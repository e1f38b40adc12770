"""C's weights use their eighth bit, yet by default leave AVX2 its quick products."""

import re

import numpy as np
import pytest

from pipeline.quant.settings import Quantization
from tests.backends.c.building import export, make
from tests.backends.c.plans import Graph, network_of, plan_for


def planned(settings, **keys):
    """Layers whose inputs pair up in different ways: odd and even channels, dilated, grouped, mirrored, flattened."""
    g = Graph()
    x = g.add("Conv", g.input(1, 3, 7, 7), g.random(5, 3, 3, 3), pads=[1] * 4)
    x = g.add("ConvTranspose", g.add("Relu", x), g.random(5, 5, 3, 3))
    x = g.add("Conv", g.add("Relu", x), g.random(6, 5, 2, 2), dilations=[2, 2])
    x = g.add("Conv", g.add("Relu", x), g.random(8, 3, 3, 3), group=2)
    x = g.add("Conv", g.add("Relu", x), g.random(8, 8, 3, 3))
    x = g.add("Gemm", g.add("Flatten", g.add("Relu", x)), g.random(9, 72), transB=1)
    g.result(g.add("MatMul", g.add("Relu", x), g.random(9, 12)))
    samples = g.samples()
    return plan_for(network_of(g.model(), samples[0]), samples, Quantization(**settings), **keys)


def widened_layers(folder):
    sources = "".join(path.read_text() for path in folder.glob("model*.c"))
    return len(re.findall(r"\.large_weights = 1", sources))


def peaks(plan):
    return [np.abs(layer.weights[1].values).max() for layer in plan.layers.values()]


@pytest.mark.parametrize("effort", ["Fast", "Full"])
def test_no_layer_of_a_default_plan_needs_widening(effort, tmp_path, needs_cpu):
    plan = planned({"effort": effort})

    export(tmp_path, plan)

    assert min(peaks(plan)) > 100
    assert widened_layers(tmp_path) == 0
    needs_cpu("avx2")
    assert "passed: 4 samples on avx2" in make(tmp_path, "-O0 -mavx2", "test")


@pytest.mark.parametrize(("settings", "keys"), [({"profile": ("FullRange",)}, {}), ({}, {"cpu": "cortex-m4"})])
def test_full_range_and_microcontrollers_keep_unbounded_weights(settings, keys, tmp_path):
    plan = planned({"effort": "Fast", **settings}, **keys)

    export(tmp_path, plan)

    assert peaks(plan) == [127] * 7
    assert widened_layers(tmp_path) == 7
