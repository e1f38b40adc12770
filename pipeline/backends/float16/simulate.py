"""Runs a half-float model with real half rounding."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import onnx
import onnx_ir as ir

from pipeline.backends.float16.retype import FLOAT, HALF, cast, insert_after, set_type
from pipeline.ir.editing import Editor, all_values
from pipeline.quant.float16.slots import typed
from pipeline.runtime.base import Tensors
from pipeline.runtime.session import CPU, ExecutionProvider, Session


class HalfSession(Session):
    """Runs the model with each half-float node's result rounded to half floats.

    On x86, ONNX Runtime computes such a model in float32 and drops the casts between nodes, which hides overflow. It
    does honour a cast to float16 and back in a float32 graph, so the model is rewritten as one.
    """

    def __init__(self, half: Path | onnx.ModelProto, probes: Iterable[str] = (), on: ExecutionProvider = CPU) -> None:
        model = onnx.load(half) if isinstance(half, Path) else half
        super().__init__(_with_rounding(model), probes, optimize=False, on=on)
        self._model, self._on = model, on

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        """The seconds that the file itself takes in a default session, without the added casts."""
        return self._as_shipped.time(sample, repeats)

    @cached_property
    def _as_shipped(self) -> Session:
        return Session(self._model, on=self._on)


def _with_rounding(half: onnx.ModelProto) -> onnx.ModelProto:
    model = typed(half)
    editor = Editor(model)
    for value in [value for value in all_values(model) if value.dtype == HALF]:
        set_type(value, FLOAT)
        if value.name and value.producer() is not None:
            _round(value, editor)
    return ir.to_proto(model)


def _round(value: ir.Value, editor: Editor) -> None:
    name, value.name = value.name, editor.fresh(f"{value.name}_exact")
    half = ir.Value(name=editor.fresh(f"{name}_half"), type=ir.TensorType(HALF))
    rounded = ir.Value(name=name, type=ir.TensorType(FLOAT), shape=value.shape)
    value.replace_all_uses_with(rounded, replace_graph_outputs=True)
    casts = [cast(value, half), cast(half, rounded)]
    casts[1].name = editor.fresh(f"{name}_rounded")
    insert_after(value, casts)
