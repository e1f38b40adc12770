"""Proves a streaming model's sizes by running one frame: exporters often leave state and outputs undeclared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pipeline.model.streaming.stream import Stream
from pipeline.recipe.spec import Spec, format_shape
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError, SizeError

if TYPE_CHECKING:
    import onnx


def frame_outputs(stream: Stream, model: onnx.ModelProto, probes: Sequence[str] = ()) -> dict[str, Spec]:
    """The spec of each output and probe for one frame. Raises SizeError if the frame or the state does not fit."""
    if any(None in spec.shape for spec in stream.inputs.values()):
        return {}
    zeros = {name: np.zeros([size or 0 for size in spec.shape], spec.dtype) for name, spec in stream.inputs.items()}
    try:
        outputs = Session(model, probes, optimize=False).run([{**zeros, **stream.constants}])[0]
    except ModelError as error:
        given = ", ".join(f"{name} {format_shape(spec.shape)}" for name, spec in stream.inputs.items())
        fix = "check FrameLength, Context, StateShapes and Constants against the model's documentation"
        raise SizeError("", f"the model cannot run a frame of {given}", notes=[str(error)[:400]], fix=fix) from error
    specs = {name: Spec(v.shape, v.dtype.name) for name, v in outputs.items() if isinstance(v, np.ndarray)}
    for name, source in stream.state.items():
        if specs[source].shape != zeros[name].shape:
            problem = f"output {source} ({specs[source]}) cannot feed input {name} ({stream.inputs[name]})"
            raise SizeError("State", problem, fix="check the pair, or give the input's sizes in StateShapes")
    return specs
