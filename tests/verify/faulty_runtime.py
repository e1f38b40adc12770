"""An adapter that is ONNX Runtime with one fault, chosen by the option `fault`."""

import ctypes
import os
import sys
import time

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

KEPT = []


def version(options):
    print("a runtime may print anything, even {}")
    return "1.0-faulty"


def load(model, feeds, outputs, options):
    proto = onnx.load(model)
    fault = options["fault"]
    width = next(iter(feeds.values())).shape[-1]
    operators = {node.op_type for node in proto.graph.node}
    if fault == "refusal" and "Add" in operators:
        raise ValueError("Add is not\nsupported")
    if fault in EDITS:
        EDITS[fault](proto.graph, width)
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])

    def run(inputs):
        results = session.run(outputs, inputs)
        if fault == "crash" and "Add" in operators:
            ctypes.string_at(0)
        if fault == "panic" and "Add" in operators:
            _panic()
        return dict(zip(outputs, map(EFFECTS.get(fault, lambda array: array), results), strict=True))

    return run


def _panic():
    """As Rust does where a panic meets a C interface."""
    print("thread '<unnamed>' panicked at src/lib.rs:18:13:\ncould not broadcast array", file=sys.stderr)
    print("thread '<unnamed>' panicked at core/panicking.rs:2:5:\npanic that cannot unwind", file=sys.stderr)
    print(*(f"{frame}: 0x7fbbf3b159f5 - {'frame' * 30}" for frame in range(45)), sep="\n", file=sys.stderr, flush=True)
    os.abort()


def _follow(graph, node, operator, operand):
    """Pass the node's result through one more operator."""
    name = node.output[0]
    node.output[0] = f"{name}/right"
    graph.initializer.append(numpy_helper.from_array(np.asarray(operand, np.float32), f"{name}/fault"))
    position = list(graph.node).index(node) + 1
    graph.node.insert(position, helper.make_node(operator, [node.output[0], f"{name}/fault"], [name]))


def _each(graph, operator):
    return [node for node in graph.node if node.op_type == operator]


def _last_column_at_33(graph, width):
    for node in _each(graph, "Add") if width == 33 else ():
        _follow(graph, node, "Mul", np.arange(33) < 32)


def _wrong_conv(graph, width):
    for node in _each(graph, "Conv"):
        if node.output[0].startswith("middle"):
            _follow(graph, node, "Mul", 1.25)


def _wrong_fusion(graph, width):
    hidden = {node.output[0] for node in _each(graph, "Add")} - {value.name for value in graph.output}
    for node in _each(graph, "Relu"):
        if node.input[0] in hidden:
            node.op_type = "Abs"


def _drift(graph, width):
    for node in _each(graph, "Neg"):
        _follow(graph, node, "Mul", 1 + 2.2e-4)


def _leak(array):
    KEPT.append(np.ones(16 * 1024, np.uint8))
    return array


def _warm_up(array):
    if len(KEPT) < 60:
        KEPT.append(np.ones(64 * 1024, np.uint8))
    return array


def _first_answer(array):
    KEPT.append(array)
    del KEPT[1:]
    return KEPT[0] if KEPT[0].shape == array.shape else array


EDITS = {"one size": _last_column_at_33, "conv": _wrong_conv, "fusion": _wrong_fusion, "drift": _drift}
EFFECTS = {
    "leak": _leak,
    "warm-up": _warm_up,
    "hang": lambda array: time.sleep(600),
    "blank": np.zeros_like,
    "flat": np.ones_like,
    "stale": _first_answer,
    "nan": lambda array: array * np.nan,
    "shape": lambda array: array[..., 1:],
}
