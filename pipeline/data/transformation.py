"""What the provider asks of a transformation."""

from enum import StrEnum
from typing import ClassVar

from pipeline.recipe.sections.registry import Role, Section, keys
from pipeline.recipe.spec import Array, Spec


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

    def apply(self, frame: Array, spec: Spec) -> Array:
        """Transform one stimulus, without changing `frame`. `spec` describes it, with every size known."""
        raise NotImplementedError
