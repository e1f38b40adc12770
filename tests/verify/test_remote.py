"""ONNX Runtime in a child process."""

import ast
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from pipeline.errors import QuantiniError
from pipeline.verify.remote import RemoteSession
from pipeline.verify.runtimes import ADAPTERS
from tests.verify.helpers import normal, parse


def test_a_remote_session_runs_probes_and_times_a_model_of_fixed_batch(tmp_path):
    model = parse("g (float[2, 4] x) => (float[2, 4] y) { negated = Neg(x) y = Relu(negated) }")
    onnx.save(model, tmp_path / "model.onnx")
    samples = [{"x": row[None]} for row in normal(3, 4)]

    with RemoteSession(tmp_path / "model.onnx", Path(sys.executable), ["negated"]) as session:
        results, seconds = session.run(samples), session.time(samples[0], 5)
        with pytest.raises(QuantiniError, match="fails running the model"):
            session.call({"x": normal(2, 5)})

    for sample, result in zip(samples, results, strict=True):
        np.testing.assert_array_equal(result["negated"], -sample["x"])
        np.testing.assert_array_equal(result["y"], np.maximum(-sample["x"], 0))
    assert len(seconds) == 5
    assert min(seconds) > 0
    assert session.runtime.startswith("onnxruntime 1.")


@pytest.mark.parametrize("script", ["serve.py", "for_onnxruntime.py"])
def test_another_interpreter_needs_only_python_3_8_numpy_and_onnxruntime(script):
    nodes = list(ast.walk(ast.parse((ADAPTERS / script).read_text(), feature_version=(3, 8))))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names <= {"numpy", "onnxruntime"}
