"""The cells: sections with an `Input`, which together make the network."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from pipeline.model.streaming.keys import StreamKeys
from pipeline.recipe.sections.registry import Role, Section, keys, section
from pipeline.support.errors import SectionError


@keys
class Cell(Section):
    ROLE: ClassVar[Role] = Role.CELL
    IGNORED_KEYS: ClassVar[tuple[str, ...]] = ("ConfigSection", "ConfigSection(*)", "Model", "DataType")

    input: str
    """What feeds the cell, with commas between: `sp`, another cell, a tensor of a model above, or `CELL,TENSOR`."""


@keys
class _OnnxKeys(Cell):
    file: Path
    """The float model. Weights in external files beside it are read too, up to 2 GB in all."""
    ignore: tuple[str, ...] = ()
    """Nodes to drop with all that follows them, by first output or by name: a final Softmax, for instance. What they
    read becomes an output."""
    ignore_input_size: bool = False
    """Whether to run the model at the size that it is fed, even if it declares another."""
    transpose: bool = False
    """Whether the last two axes of the input are swapped before the model reads it."""
    cntk: Annotated[bool, Field(alias="CNTK")] = False
    """For N2D2's importer; no effect, as a constant Add is always folded into the bias before it."""
    onnx_init: Annotated[bool, Field(alias="ONNX_init")] = True
    """Must be 1: a model without its weights is of use only for training."""


@section("ONNX")
class OnnxCell(StreamKeys, _OnnxKeys):
    """A float ONNX model. With `State`, it runs over each recording frame by frame."""

    def __post_init__(self) -> None:
        if not self.onnx_init:
            problem = "ONNX_init=0 discards the model's weights, and training is out of scope"
            raise SectionError("ONNX_init", problem, fix="remove this key, and point File at a trained model")


@section("Transpose")
class TransposeCell(Cell):
    """Reorder the axes of its input."""

    nb_outputs: PositiveInt
    """The channels that come out, as a check."""
    perm: tuple[NonNegativeInt, ...]
    """For each output axis, the input axis that it takes: 0 is X, 1 is Y, 2 the channel and 3 the batch, which must
    stay last. `1 0 2 3` swaps rows and columns, and `2 0 1 3` puts channels last. A short list is completed."""

    def __post_init__(self) -> None:
        if len(set(self.perm)) < len(self.perm) or max(self.perm, default=0) > 3:
            raise SectionError("Perm", "Perm must name each of the axes 0 to 3 at most once", fix="write 1 0 2 3, say")
        if self.order[3] != 3:
            raise SectionError("Perm", "the batch, axis 3, must stay last", fix="reorder only 0, 1 and 2")

    @property
    def order(self) -> tuple[int, ...]:
        return (*self.perm, *(axis for axis in range(4) if axis not in self.perm))

    @property
    def axes(self) -> list[int]:
        """The same order for ONNX, which counts axes from the other end."""
        return [3 - axis for axis in reversed(self.order)]


@section("Softmax")
class SoftmaxCell(Cell):
    """Softmax over the channels, at each position."""

    nb_outputs: PositiveInt
    """The channels that come in and go out, as a check."""
    group_size: NonNegativeInt = 0
    """Normalize each run of this many channels on its own; 0 is all."""
    with_loss: bool = False
    """For training in N2D2; no effect."""

    def __post_init__(self) -> None:
        if self.group_size and self.nb_outputs % self.group_size:
            problem = f"{self.nb_outputs} outputs do not divide into groups of {self.group_size}"
            raise SectionError("GroupSize", problem, fix="use a divisor of NbOutputs")
