"""Reads a float ONNX model, and says what a file is when it is something else."""

import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx.external_data_helper import load_external_data_for_model, uses_external_data

from pipeline.ir.reading import ML_DOMAIN, graphs, opset, tensor_names
from pipeline.model.signature import has_rank, infer
from pipeline.support.errors import ModelError, did_you_mean

log = logging.getLogger(__name__)

MODEL_BYTES = 2**31 - 1
"""Protobuf cannot hold more in one message."""

_ANY_OPSET = 14  # For a model that had no standard operator.
_EXPORT = "export the model to ONNX, and point File at that"
_SIGNATURES = (
    (0, b"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch or Keras checkpoint", _EXPORT),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (0, b"\x80\x02", "a pickle, such as an old PyTorch checkpoint", _EXPORT),
    (0, b"\x1f\x8b", "a gzip archive", "unpack it first"),
    (4, b"TFL3", "a TensorFlow Lite model", _EXPORT),
    (4, b"ORTM", "in ONNX Runtime's own .ort format", "use the .onnx file that it was made from"),
    (0, b"<", "an HTML or XML page", "download the raw file, not the page that shows it"),
)
_QUANTIZED = (
    "QuantizeLinear",
    "DequantizeLinear",
    "ConvInteger",
    "MatMulInteger",
    "MatMulNBits",
    "QGemm",
    "QAttention",
)
_QUANTIZED_PREFIXES = ("QLinear", "DynamicQuantize", "MatMulInteger")


def load_model(path: Path) -> tuple[onnx.ModelProto, str]:
    """The model with all of its weights in memory, and only true inputs listed as inputs; and its file's hash."""
    content = _read(path)
    model = _parse(path, content)
    _refuse_quantized(path, model)
    _load_external_weights(path, model)
    _fill_sparse_weights(model)
    _unlist_weights(model)
    _refuse_dangling_names(path, model)
    _unzip_probabilities(path, model)
    _distrust_declarations(model)
    return model, hashlib.sha256(content).hexdigest()


def weight_files(path: Path) -> list[Path]:
    """The external files that a model keeps its weights in."""
    return [path.parent / name for name in sorted(_locations(_parse(path, _read(path))))]


def _locations(model: onnx.ModelProto) -> set[str]:
    external = (weight for weight in _weights(model) if uses_external_data(weight))
    return {entry.value for weight in external for entry in weight.external_data if entry.key == "location"}


def _read(path: Path) -> bytes:
    try:
        if not path.exists():
            nearby = [each.name for each in path.parent.glob("*.onnx")]
            raise ModelError(f"there is no file {path}", fix=did_you_mean(path.name, nearby) or "check the path")
        if not path.is_file():
            raise ModelError(f"{path} is {'a folder' if path.is_dir() else 'no file'}", fix="name the .onnx file")
        _refuse_large(path, path.stat().st_size)
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def _parse(path: Path, content: bytes) -> onnx.ModelProto:
    for offset, signature, what, fix in _SIGNATURES:
        if content.startswith(signature, offset):
            raise ModelError(f"{path} is not an ONNX model: it is {what}", fix=fix)
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except Exception as error:  # Each of protobuf's back ends has errors of its own.
        # Every ONNX file opens with its IR version, which is field 1.
        reason = "it is cut short or damaged" if content.startswith(b"\x08") else "it is some other kind of file"
        raise ModelError(f"{path} is not an ONNX model: {reason}", fix="export or download it again") from error
    if not (model.ir_version and model.opset_import and model.graph.output):
        reason = "it holds no complete graph" if content else "it is empty"
        raise ModelError(f"{path} is not an ONNX model: {reason}", fix="export or download it again")
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    # Protobuf hands over as bytes whatever is not UTF-8.
    if not all(
        isinstance(name, str) for node in nodes for name in (node.op_type, node.name, *node.input, *node.output)
    ):
        raise ModelError(f"{path} is damaged: a name in it is not text", fix="export or download it again")
    return model


def _refuse_large(path: Path, size: int) -> None:
    if size > MODEL_BYTES:
        raise ModelError(f"{path} holds {size / 1e9:.1f} GB, over the limit of 2 GB for a model", fix="split the model")


def _refuse_quantized(path: Path, model: onnx.ModelProto) -> None:
    operators = [node.op_type for graph in graphs(model.graph) for node in graph.node]
    found = [name for name in operators if name in _QUANTIZED or name.startswith(_QUANTIZED_PREFIXES)]
    if found:
        message = f"{path} is already quantized: it has {len(found)} nodes such as {found[0]}"
        raise ModelError(message, fix="use the float model that it was made from")


def _weights(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in graphs(model.graph):
        yield from graph.initializer
        yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def _load_external_weights(path: Path, model: onnx.ModelProto) -> None:
    if not any(map(uses_external_data, _weights(model))):
        return
    files = _locations(model)
    for name in sorted(files):
        if not os.path.isfile(path.parent / name):  # noqa: PTH113  Never raises, unlike Path.is_file.
            raise ModelError(f"{path} keeps its weights in {name}, which is missing", fix="copy it beside the model")
    _refuse_large(path, path.stat().st_size + sum((path.parent / name).stat().st_size for name in files))
    try:
        load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        fix = "keep them whole, in a plain file in the model's own folder"
        raise ModelError(f"cannot read the external weights of {path}: {error}", fix=fix) from error


def _fill_sparse_weights(model: onnx.ModelProto) -> None:
    """onnx-ir cannot hold them."""
    for graph in graphs(model.graph):
        for sparse in graph.sparse_initializer:
            values, places = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
            dense = np.zeros(sparse.dims, values.dtype)
            # Places are given as flat offsets, or as a row of coordinates each.
            dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
            graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
        del graph.sparse_initializer[:]


def _unlist_weights(model: onnx.ModelProto) -> None:
    """Old exporters list weights as inputs too, which makes runtimes treat them as variable."""
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) < len(model.graph.input):
        del model.graph.input[:]
        model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # The first that allows weights which are not inputs.


def _refuse_dangling_names(path: Path, model: onnx.ModelProto) -> None:
    graph = model.graph
    defined = {"", *tensor_names(graph), *(weight.name for weight in graph.initializer)}
    needed = [*(name for node in graph.node for name in node.input), *(value.name for value in graph.output)]
    if missing := [name for name in needed if name not in defined]:
        raise ModelError(f"{path} is not a valid model: nothing computes {missing[0]}", fix="export it again")
    read = {name for each in graphs(graph) for node in each.node for name in node.input}
    if read.isdisjoint(value.name for value in graph.input):
        raise ModelError(f"{path} computes nothing from an input", fix="export it again, with its inputs")


def _unzip_probabilities(path: Path, model: onnx.ModelProto) -> None:
    """scikit-learn's classifiers give a dictionary for each sample, and perhaps a label as text. Neither is a tensor
    of numbers, so the dictionaries become the rows that they were made from, and the text goes."""
    graph, outputs = model.graph, {value.name: value for value in model.graph.output}
    classes: list[str] = []
    for node in graph.node:
        if (node.domain, node.op_type) == (ML_DOMAIN, "ZipMap") and node.output[0] in outputs:
            count = sum(len(each.ints) + len(each.strings) for each in node.attribute)
            classes = [name.decode(errors="replace") for each in node.attribute for name in each.strings]
            node.domain, node.op_type = "", "Identity"
            del node.attribute[:]
            outputs[node.output[0]].type.CopyFrom(
                onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, count])
            )
            if not opset(model):
                model.opset_import.append(onnx.helper.make_opsetid("", _ANY_OPSET))
    texts = [value for value in graph.output if value.type.tensor_type.elem_type == onnx.TensorProto.STRING]
    if len(texts) < len(outputs) and any(each.domain == ML_DOMAIN for each in model.opset_import):
        for value in texts:
            order = f"; the probabilities are those of {', '.join(classes)}, in this order" if classes else ""
            log.warning("%s: the output %s is text, and is left out%s", path.name, value.name, order)
            graph.output.remove(value)


def _distrust_declarations(model: onnx.ModelProto) -> None:
    """Exporters and graph editors leave stale sizes and types behind, and runtimes would optimize by them.

    A sound model stays as it is, since manifests hold its hash. Preparation infers its sizes again anyway.
    """
    inferred = infer(model)

    def is_stale(value: onnx.ValueInfoProto) -> bool:
        found = inferred.get(value.name)
        return found is not None and _contradict(value, found)

    if any(map(is_stale, model.graph.value_info)):
        for graph in graphs(model.graph):
            del graph.value_info[:]
    for value in filter(is_stale, model.graph.output):
        if has_rank(inferred[value.name]):
            value.type.CopyFrom(inferred[value.name].type)


def _contradict(*values: onnx.ValueInfoProto) -> bool:
    if len({value.type.tensor_type.elem_type for value in values} - {0}) > 1:
        return True
    if not all(map(has_rank, values)):
        return False
    one, other = ([size.dim_value for size in value.type.tensor_type.shape.dim] for value in values)
    return len(one) != len(other) or any(min(pair) > 0 and pair[0] != pair[1] for pair in zip(one, other, strict=True))
