"""What the provider asks of a transformation."""

from collections.abc import Sequence
from enum import StrEnum
from typing import ClassVar

from pipeline.data.placement import Move
from pipeline.recipe.sections.registry import Role, Section, keys
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SizeError


class ApplyTo(StrEnum):
    ALL = "All"
    LEARN_ONLY = "LearnOnly"
    VALIDATION_ONLY = "ValidationOnly"
    TEST_ONLY = "TestOnly"
    NO_LEARN = "NoLearn"
    NO_VALIDATION = "NoValidation"
    NO_TEST = "NoTest"


@keys
class Transformation(Section):
    """One step between a file and the model. Frames are always (rows, columns, channels)."""

    ROLE: ClassVar[Role] = Role.TRANSFORMATION

    input: str = ""
    """In a section of any other name, what the step reads: `sp`, another step, a cell, or `CELL,TENSOR`."""
    apply_to: ApplyTo = ApplyTo.ALL
    """The sets that the step acts on."""
    channel: int | None = None
    """In a ChannelTransformation section, the channel to extend instead of opening a new one."""

    @property
    def training_only(self) -> bool:
        """Whether this is a random augmentation, which is accepted for the Learn set and never run."""
        return False

    def output_spec(self, spec: Spec) -> Spec:
        """The result for an input of `spec`, whose sizes may be None. Raises SizeError if it cannot take it."""
        return spec

    def notices(self, spec: Spec) -> list[str]:
        """What the user should know about running this step on `spec`."""
        return []

    def move(self, frame: Array, spec: Spec) -> Move | None:
        """Where the step takes a point of `frame`, for boxes and masks to follow; None if they cannot.

        `frame` holds the real values only in a recipe where some step's size depends on them.
        """
        return Move() if self.output_spec(spec).shape[:2] == spec.shape[:2] else None

    def apply(self, frame: Array, spec: Spec) -> Array:
        """Transform one stimulus, without changing `frame`. `spec` describes it, with every size known."""
        raise NotImplementedError


@keys
class Combination(Transformation):
    """A step that reads several others, and so needs an `Input`."""

    READS: ClassVar[tuple[str, ...]] = ()
    """A word for each input; none for two or more of a kind."""

    def output_spec(self, spec: Spec) -> Spec:
        fix = f"give the section a name of its own, and Input={','.join(self.READS).upper() or 'FIRST,SECOND'}"
        raise SizeError("", "this step reads several inputs, and the provider has only one", fix=fix)

    def combined_spec(self, specs: Sequence[Spec]) -> Spec:
        raise NotImplementedError

    def combine(self, frames: Sequence[Array], specs: Sequence[Spec]) -> Array:
        raise NotImplementedError
