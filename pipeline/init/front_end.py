"""What a front-end guess starts from, and what it gives."""

from collections import Counter
from dataclasses import dataclass

from pipeline.init.heads import Finder
from pipeline.init.text import block, comment, spaced
from pipeline.recipe.spec import Shape, Spec, format_shape
from pipeline.support.errors import ModelError


@dataclass(frozen=True)
class Evidence:
    files: Counter[Spec]
    """How many files have each (rows, columns, channels) and rate."""
    wanted: Shape
    """The model's input, without its batch."""
    producer: str
    """The tool that exported the model, which hints at its conventions."""
    takes_integers: bool = False
    """Such a model scales pixels and samples itself."""
    finder: Finder | None = None

    @property
    def typical(self) -> Spec:
        return self.files.most_common(1)[0][0]

    @property
    def sizes(self) -> list[int | None]:
        return [size for size in self.wanted if size != 1]

    def no_guess(self, data: str) -> ModelError:
        message = f"there is no telling how {data} become the model's input of {format_shape(self.wanted)}"
        return ModelError(message, fix="write the transformations yourself, or save the model's inputs as an .npz")


@dataclass(frozen=True)
class Candidate:
    """One way from the files to the model."""

    name: str
    sections: tuple[str, ...]
    with_gaps: tuple[str, ...] = ()
    """What takes the place of `sections` unless labelled data bears them out."""
    source: str = "sp"
    """What the model reads."""
    ending: tuple[str, ...] = ()
    """Steps after the model, with their Target."""
    target_keys: tuple[str, ...] = ()
    """Further lines for the usual Target."""


def provider(shape: Shape, *, channels_last: bool = False) -> str:
    if None in shape or channels_last or len(shape) > 3:
        note = comment("The size after the transformations, in ONNX's order without the batch; -1 varies.")
        return block("sp", note, f"Shape={spaced(shape)}", "Layout=HWC" if channels_last else "")
    note = comment("The size after the transformations: width, height, channels.")
    return block("sp", note, Size=spaced((*reversed(shape), *[1] * (3 - len(shape)))))
