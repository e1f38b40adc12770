"""ncnn, on the CPU or through Vulkan, on a model converted by pnnx."""

import importlib.util
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
import onnx

_NO_VULKAN = "ncnn finds no Vulkan device, and would fall back to the CPU"
# pnnx drops each tensor's batch axis, and only its sample script says which axis that was.
_INPUT = re.compile(r'ex\.input\("in(\d+)", ncnn\.Mat\([^,]*, batch_index=(\d+)\)')
_OUTPUT = re.compile(r"out(\d+)\.numpy\(batch_index=(\d+)\)")


def version(options: dict[str, Any]) -> str:
    _pnnx()
    if not options.get("use_vulkan_compute"):
        return str(ncnn.__version__)
    if not hasattr(ncnn, "get_gpu_count") or not ncnn.get_gpu_count():
        raise ImportError(_NO_VULKAN)
    return f"{ncnn.__version__} on {ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name()}"


def load(model: str, feeds: dict[str, Any], outputs: list[str], options: dict[str, Any]) -> Any:
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.lightmode = False  # It frees blobs early, and extracting one of those kills the process.
    for name, value in options.items():
        setattr(net.opt, name, value)
    scalars = {name: array for name, array in feeds.items() if not array.ndim}
    proto = _for_pnnx(onnx.load(model), scalars)
    feeds = {value.name: feeds[value.name] for value in proto.graph.input}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        script = _convert(proto, feeds, folder)
        if net.load_param(str(folder / "model.ncnn.param")) or net.load_model(str(folder / "model.ncnn.bin")):
            raise ValueError("ncnn cannot load what pnnx wrote")
    if options.get("use_vulkan_compute") and not net.opt.use_vulkan_compute:
        raise ImportError(_NO_VULKAN)
    names = list(feeds)
    ins = {f"in{index}": (names[int(index)], int(axis)) for index, axis in _INPUT.findall(script)}
    outs = {f"out{index}": (outputs[int(index)], int(axis)) for index, axis in _OUTPUT.findall(script)}
    if len(outs) != len(outputs):
        raise ValueError(f"pnnx kept {len(outs)} of {len(outputs)} outputs")

    def run(inputs: dict[str, Any]) -> Any:
        if changed := [name for name, value in scalars.items() if inputs[name] != value]:
            raise ValueError(f"the scalar input {changed[0]} must be the same for every sample")
        return _run(net, ins, outs, inputs)

    return run


def _run(net: Any, ins: dict[str, tuple[str, int]], outs: dict[str, tuple[str, int]], inputs: dict[str, Any]) -> Any:
    results = {}
    with net.create_extractor() as extractor:
        for blob, (name, batch_axis) in ins.items():
            array = np.ascontiguousarray(inputs[name], np.float32 if inputs[name].dtype.kind == "f" else np.int32)
            if status := extractor.input(blob, ncnn.Mat(array, batch_index=batch_axis).clone()):
                raise ValueError(f"ncnn returned {status} for input {name}")
        for blob, (name, batch_axis) in outs.items():
            status, matrix = extractor.extract(blob)
            if status or matrix.empty():
                raise ValueError(f"ncnn returned {status} and no values for {name}")
            results[name] = np.array(matrix.numpy(batch_index=batch_axis))
    return results


def _for_pnnx(model: onnx.ModelProto, scalars: dict[str, Any]) -> onnx.ModelProto:
    """pnnx takes no scalar input, such as a sample rate, and no Pad that leaves its mode to the default."""
    graph = model.graph
    for value in [value for value in graph.input if value.name in scalars]:
        graph.input.remove(value)
        graph.initializer.append(onnx.numpy_helper.from_array(scalars[value.name], value.name))
    for node in graph.node:
        if node.op_type == "Pad" and all(each.name != "mode" for each in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("mode", "constant"))
    return model


def _convert(model: onnx.ModelProto, feeds: dict[str, Any], folder: Path) -> str:
    """Write model.ncnn.param and model.ncnn.bin, and return pnnx's sample script."""
    onnx.save(model, folder / "model.onnx")
    shapes = (f"[{','.join(map(str, a.shape))}]{a.dtype.kind}{a.dtype.itemsize * 8}" for a in feeds.values())
    # Its default, fp16=1, would round the weights.
    command = [str(_pnnx()), "model.onnx", "fp16=0", f"inputshape={','.join(shapes)}"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode or not (folder / "model_ncnn.py").is_file():
        last_line = ended.stderr.strip().rpartition("\n")[2]
        raise ValueError(f"pnnx cannot convert the model (exit status {ended.returncode}) {last_line}")
    # pnnx exits 0 on an operator that it cannot convert, and leaves it under a name that is no ncnn layer.
    lines = (folder / "model.ncnn.param").read_text(errors="replace").splitlines()[2:]
    if left := sorted({kind for line in lines if ncnn.layer_to_index(kind := line.split()[0]) < 0}):
        raise ValueError(f"pnnx has no ncnn layer for {', '.join(left)}")
    return (folder / "model_ncnn.py").read_text(errors="replace")


def _pnnx() -> Path:
    """The executable inside the package. Importing the package would need torch."""
    spec = importlib.util.find_spec("pnnx")
    if spec is None or spec.origin is None:
        raise ImportError("pnnx is not installed")
    return Path(spec.origin).with_name("pnnx.exe" if os.name == "nt" else "pnnx")
