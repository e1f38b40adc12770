"""Writes one node and its data for a bug report, in the layout of ONNX's own test cases."""

from collections.abc import Mapping
from pathlib import Path

from onnx import numpy_helper

from pipeline.verify.findings import Finding


def write_reproducer(finding: Finding, versions: Mapping[str, str], folder: Path) -> Path:
    """Returns the model's path."""
    reproducer = finding.reproducer
    assert reproducer is not None
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    sides = {"input": reproducer.inputs, "output": reproducer.expected, "actual": reproducer.actual}
    for side, tensors in sides.items():
        for index, (name, array) in enumerate(tensors.items()):
            (data / f"{side}_{index}.pb").write_bytes(numpy_helper.from_array(array, name).SerializeToString())
    lines = [
        f"{finding.message}.",
        "",
        *(f"{runtime}: {version}" for runtime, version in versions.items()),
        "",
        "model.onnx holds the node. In test_data_set_0, as ONNX TensorProto files:",
        "input_N.pb are its inputs, and output_0.pb is what it should give.",
        *([f"actual_0.pb is what {finding.runtime} gave."] if reproducer.actual else []),
    ]
    (folder / "README.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "model.onnx").write_bytes(reproducer.model.SerializeToString(deterministic=True))
    return folder / "model.onnx"
