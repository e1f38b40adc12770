"""Plans for the TFLite backend, and its real runtimes in this process, which is quicker than a child for each model."""

from unittest.mock import patch

import numpy as np

from pipeline.backends.tflite.backend import BACKEND
from pipeline.backends.tflite.folder import design
from pipeline.backends.tflite.sections import TfliteExport
from pipeline.qgraph.qdq import stand_in
from pipeline.runtime.session import Session
from tests.graphs import quantized


def plan_for(model, samples, profile="Portable", effort="Fast", **settings):
    request = {"backend": BACKEND} | settings.pop("request", {})
    with patch("pipeline.quant.quantize.describe"):  # The findings take most of the time, and no test here reads them.
        return quantized(
            model, samples, profile=tuple(profile.split()), effort=effort, request=request, **settings
        ).plan


def codes(plan, **keys):
    return [each.code for each in design(TfliteExport(**keys), plan).graph.operators]


def run(plan, feeds, folder, runtime="tflite-micro", probes=(), **keys):
    """TFLite Micro gets just the arena that the folder states."""
    from pipeline.backends.tflite import child
    from pipeline.backends.tflite.flatbuffer import serialize

    chosen = design(TfliteExport(**keys), plan, probes)
    ports, path = chosen.ports, folder / "model.tflite"
    path.write_bytes(serialize(chosen.graph, "test"))
    infer = child.open_model(path, runtime, ports.arena_bytes, len(ports.outputs))[0]
    results = [infer([np.array(port.stored(each[port.name]), order="C") for port in ports.inputs]) for each in feeds]
    return {port.name: np.stack([port.restored(each[i]) for each in results]) for i, port in enumerate(ports.outputs)}


def in_onnx(model, feeds, probes=()):
    return stacked(map(Session(model, probes, optimize=False).call, feeds))


def stacked(results):
    results = list(results)
    return {name: np.stack([each[name] for each in results]) for name in results[0]}


def planned(plan, feeds, probes=()):
    return in_onnx(stand_in(plan), feeds, probes)


def feeds_of(samples):
    return [{"x": sample[None]} for sample in samples]
