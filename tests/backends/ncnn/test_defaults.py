"""Quantized models in ncnn with its default options: groups of every width, and values that half floats cannot hold.

Set QUANTINI_ARM_PYTHON to the command of an AArch64 Python with NumPy and ncnn, under QEMU, to run them there: only
on Arm does ncnn hold its tensors in half floats.
"""

import os
import shlex
import sys

import numpy as np
import pytest

from pipeline.backends.ncnn.convert import write
from pipeline.backends.ncnn.runner import NcnnRunner, agree
from pipeline.backends.vendors import NcnnExport
from tests.graphs import Builder, decibels, infer, quantized

PYTHON = shlex.split(os.environ.get("QUANTINI_ARM_PYTHON", "")) or [sys.executable]


def exported(model, samples, folder):
    pytest.importorskip("ncnn")
    plan = quantized(model, samples, effort="Fast", profile=("Symmetric",), request={"backend": NcnnExport().backend()})
    folder.mkdir(exist_ok=True)
    write(plan.plan, folder)
    return plan.plan


def worst_sqnr(model, samples, folder):
    with NcnnRunner(folder, python=PYTHON) as runner:
        results = runner.run([{"x": sample[None]} for sample in samples])
    actual = (np.concatenate([each[output.name] for each in results]) for output in model.graph.output)
    return min(map(decibels, infer(model, samples), actual))


@pytest.mark.parametrize("width", [4, 8, 12, 16])
def test_groups_of_any_width_are_right(width, tmp_path):
    b = Builder(2 * width, 9, 8)
    shapes = [(2 * width, 3, 2), (2 * width, 1, 2), (2, 3, 2), (4 * width, 3, 2 * width)]
    layers = (b.conv("x", 2 * width, outputs, kernel, group=groups) for outputs, kernel, groups in shapes)
    model, samples = b.model(*(b.op("Relu", each) for each in layers)), b.samples(8)
    exported(model, samples, tmp_path)

    assert worst_sqnr(model, samples, tmp_path) > 32
    assert "31=3" not in (tmp_path / "model.param").read_text()


@pytest.mark.parametrize("case", ["loud", "faint", "float step"])
def test_half_floats_are_switched_off_where_a_tensor_may_not_fit(case, tmp_path):
    b, gain = Builder(8, 6, 6), {"loud": 1e5, "faint": 1e-8, "float step": 300}[case]
    first = b.conv("x", 8, 8, gains=gain)
    first = b.op("Sqrt", b.op("Mul", first, first)) if case == "float step" else b.op("Abs", first)
    model, samples = b.model(b.op("Conv", first, b.weights(8, 8, 1, 1) / gain)), b.samples(8)
    exported(model, samples, tmp_path)

    assert all(" 31=" in line for line in (tmp_path / "model.param").read_text().splitlines()[2:])
    assert worst_sqnr(model, samples, tmp_path) > 28


def test_two_exports_agree_only_if_they_compute_the_same(tmp_path):
    plans = []
    for seed in (0, 1):
        b = Builder(4, 6, seed=seed)
        plans.append(exported(b.model(b.conv("x", 4, 4, out="y")), b.samples(4), tmp_path / str(seed)))
    assert agree(plans[0], tmp_path / "0", tmp_path / "0") and not agree(plans[0], tmp_path / "0", tmp_path / "1")
