"""ONNX Runtime in a child process."""

import ast
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from pipeline.runtime.child import RemoteSession
from pipeline.runtime.runtimes import ADAPTERS
from pipeline.support.errors import QuantiniError
from tests.verify.helpers import normal, parse, residual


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


PARENT = """\
import sys
from pathlib import Path
import numpy as np
from pipeline.runtime.child import Child
from pipeline.runtime.runtimes import Runtime

with Child(Runtime("faulty", Path(sys.argv[1]), {"fault": "hang"}), 600) as child:
    feeds = {"x": np.zeros((1, 4, 32), np.float32)}
    model = child.load(Path(sys.argv[2]), feeds, ["y"])
    print(child.process.pid, flush=True)
    model.call(feeds)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="watches the child through /proc")
def test_a_hung_runtime_does_not_outlive_a_killed_run(tmp_path):
    onnx.save(residual(), tmp_path / "model.onnx")
    command = [
        sys.executable,
        "-c",
        PARENT,
        Path(__file__).parents[1] / "verify/faulty_runtime.py",
        tmp_path / "model.onnx",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as parent:
        status = Path(f"/proc/{int(parent.stdout.readline())}/stat")
        assert _is_running(status)
        parent.kill()
    deadline = time.monotonic() + 60
    while _is_running(status) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not _is_running(status)


def _is_running(status):
    with suppress(OSError):
        return status.read_text().rpartition(") ")[2][0] != "Z"
    return False
