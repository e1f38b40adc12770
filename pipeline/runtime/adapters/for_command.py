"""Any outside runner, such as a vendor's tool or a board, through raw files."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime


def version(options: dict[str, Any]) -> str:
    return Path(options["command"][0]).name


def load(model: str, feeds: dict[str, Any], outputs: list[str], options: dict[str, Any]) -> Any:
    # Raw files say nothing of their shape or type, so one ordinary run tells what to expect.
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])
    expected = dict(zip(outputs, session.run(outputs, feeds), strict=True))
    return lambda inputs: _exchange(model, {name: inputs[name] for name in feeds}, expected, options)


def _exchange(model: str, inputs: dict[str, Any], expected: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        given, wanted = Path(scratch, "inputs"), Path(scratch, "outputs")
        given.mkdir()
        wanted.mkdir()
        for index, array in enumerate(inputs.values()):
            array.astype(array.dtype.newbyteorder("<")).tofile(given / f"{index}.raw")
        listing = {"format": 1, "inputs": _describe(inputs), "outputs": _describe(expected)}
        (given / "tensors.json").write_text(json.dumps(listing, indent=1), encoding="utf-8")
        _call(options, {"{model}": model, "{export}": options["export"], "{inputs}": given, "{outputs}": wanted})
        return {name: _read(wanted / f"{index}.raw", name, like) for index, (name, like) in enumerate(expected.items())}


def _describe(tensors: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"name": name, "file": f"{index}.raw", "dtype": array.dtype.name, "shape": array.shape}
        for index, (name, array) in enumerate(tensors.items())
    ]


def _call(options: dict[str, Any], places: dict[str, Any]) -> None:
    command = list(options["command"])
    for placeholder, path in places.items():
        command = [word.replace(placeholder, str(path)) for word in command]
    try:
        status = subprocess.run(command, cwd=options["directory"], check=False).returncode
    except OSError as error:
        raise ImportError(f"{command[0]} cannot be started: {error.strerror}") from error
    if status < 0:
        raise ChildProcessError(f"{command[0]} was killed by signal {-status}")
    if status:
        raise ValueError(f"{command[0]} exited with status {status}")


def _read(path: Path, name: str, like: Any) -> Any:
    if not path.is_file():
        raise ValueError(f"it wrote no {path.name}, for {name}")
    if (size := path.stat().st_size) != like.nbytes:
        raise ValueError(f"{path.name} has {size} bytes, but {name} is {like.size} {like.dtype}: {like.nbytes} bytes")
    return np.fromfile(path, like.dtype.newbyteorder("<")).astype(like.dtype).reshape(like.shape)
