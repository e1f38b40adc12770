"""A recipe's cells joined into one ONNX model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from pipeline.recipe.spec import Array, Spec

if TYPE_CHECKING:
    import onnx

    from pipeline.model.parts import Anatomy, Part


@dataclass(frozen=True)
class Network:
    model: onnx.ModelProto
    """The float model, under the user's tensor names."""
    inputs: Mapping[str, Spec]
    """Every input's spec for one sample, batch axis included, with the recipe's sizes where the model has none."""
    outputs: Mapping[str, Spec]
    probes: tuple[str, ...] = ()
    """Inner tensors that Targets read. Preparation and quantization keep their names and their meaning."""
    state: Mapping[str, str] = field(default_factory=dict)
    """For a streaming model, each state input and the output that feeds it at the next frame."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    """Inputs that always take the same value."""

    def parts(self, output: str) -> tuple[Part, ...]:
        """A step's result, which is no tensor of the model, is one part."""
        from pipeline.model.parts import Part

        return self._anatomy.parts(output, self.outputs[output].shape) if output in self.outputs else (Part(""),)

    @cached_property
    def _anatomy(self) -> Anatomy:
        from pipeline.model.signature import TensorSizes

        return TensorSizes(self.model, self.inputs, self.constants).anatomy
