"""N2D2's transformations that never run here: training aids are accepted, and the rest refused by name."""

from typing import ClassVar

from pipeline.data.transformation import ApplyTo, Transformation
from pipeline.recipe.sections.registry import keys, section
from pipeline.support.errors import SectionError

_FOR_TRAINING = (
    "CompressionNoise", "Distortion", "ExpandLabel", "LabelExtraction", "LabelFilter", "LabelSliceExtraction",
    "RandomAffine", "RandomResizeCrop", "StripeRemove",
    # In N2D2's manual, but not in its open source.
    "Blending", "ChannelDrop", "ChannelShake", "ROIExtraction",
)  # fmt: skip
_NOT_IMPLEMENTED = ("GradientFilter", "MorphologicalReconstruction", "Morphology", "WallisFilter")


@keys
class _ForTraining(Transformation):
    """For training only: accepted with any keys under ApplyTo=LearnOnly, and never run."""

    IGNORED_KEYS: ClassVar[tuple[str, ...]] = ("*",)

    @property
    def training_only(self) -> bool:
        return True


@keys
class _NotImplemented(Transformation):
    """Not implemented: accepted under ApplyTo=LearnOnly, where it is never run, and refused elsewhere."""

    IGNORED_KEYS: ClassVar[tuple[str, ...]] = ("*",)

    def __post_init__(self) -> None:
        if self.apply_to is not ApplyTo.LEARN_ONLY:
            fix = "apply it to the files beforehand, or supply it as a plug-in with --plugin"
            raise SectionError("Type", f"N2D2's {self.TYPE} is not implemented", fix=fix)

    @property
    def training_only(self) -> bool:
        return True


def _declare(names: tuple[str, ...], base: type[Transformation]) -> None:
    for name in names:
        section(f"{name}Transformation")(type(name, (base,), {"__doc__": base.__doc__, "__module__": __name__}))


_declare(_FOR_TRAINING, _ForTraining)
_declare(_NOT_IMPLEMENTED, _NotImplemented)
