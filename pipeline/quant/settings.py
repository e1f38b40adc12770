"""The recipe sections that steer calibration and quantization."""

from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import Field

from pipeline.recipe.sections.registry import Role, Section, section


class Method(StrEnum):
    AUTO = "Auto"
    MIN_MAX = "MinMax"
    MSE = "MSE"
    KL_DIVERGENCE = "KL-Divergence"
    QUANTILE = "Quantile"


class Effort(StrEnum):
    FULL = "Full"
    FAST = "Fast"


class Profile(StrEnum):
    PORTABLE = "Portable"
    FULL_RANGE = "FullRange"
    SYMMETRIC = "Symmetric"
    POWER_OF_TWO = "PowerOfTwo"
    PER_TENSOR = "PerTensor"
    INT16_ACTIVATIONS = "Int16Activations"
    INT4_WEIGHTS = "Int4Weights"
    INTEGER_IO = "IntegerIO"


class Activations(StrEnum):
    AUTO = "Auto"
    STATIC = "Static"
    DYNAMIC = "Dynamic"


class WeightClipping(StrEnum):
    AUTO = "Auto"
    NONE = "None"
    MSE = "MSE"


class Precision(StrEnum):
    INT8 = "Int8"
    INT16 = "Int16"
    FLOAT = "Float"


@section()
class Calibration(Section):
    """Which samples set the activation ranges, and how."""

    ROLE: ClassVar[Role] = Role.CALIBRATION

    samples: Annotated[int, Field(ge=-1)] = -1
    """How many samples to use, spread evenly over the labels; -1 is all. They come from Validation, else Learn,
    else Test."""
    method: Method = Method.AUTO
    """How a range is chosen from a tensor's histogram. Auto also weighs the error at the model's output."""
    quantile: Annotated[float, Field(gt=0.5, le=1)] = 0.9999
    """With Method=Quantile, the share of values kept inside each end of the range."""


@section()
class Quantization(Section):
    """How hard to work, for which hardware, and what accuracy is required."""

    ROLE: ClassVar[Role] = Role.QUANTIZATION

    effort: Effort = Effort.FULL
    """Full refits and rounds each layer against the float model. Fast takes one pass over the data."""
    profile: tuple[Profile, ...] = (Profile.PORTABLE,)
    """What the hardware needs. Several can be combined, such as `Symmetric PerTensor`."""
    activations: Activations = Activations.AUTO
    """How an ONNX export quantizes activations. Static is plain QDQ with calibrated ranges, as accelerators need.
    Dynamic finds each product's range at run time, and leaves convolutions weight-only. Auto chooses for each layer,
    and is Static with any profile but Portable and FullRange."""
    min_sqnr: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """A budget: the least SQNR, in dB, of every output."""
    max_accuracy_drop: Annotated[float, Field(ge=0, le=100)] | None = None
    """A budget: the most top-1 points that any Target may lose."""
    equalize: bool = True
    """Whether channels may be rescaled to fill their tensor's range. The float function does not change."""
    split_input: bool | None = None
    """Whether a first layer reads a coarse and a residual copy of the input, which doubles its work. Unset: where
    it measurably pays."""
    weight_clipping: WeightClipping = WeightClipping.AUTO
    """Whether a channel's largest weights may be clipped for a finer step. Auto does so for 4-bit weights."""


@section()
class Override(Section):
    """A fixed precision for some layers, in a section named `[quantization.NAME]`."""

    ROLE: ClassVar[Role] = Role.OVERRIDE

    layers: tuple[str, ...]
    """Node or output tensor names of the original model. `*` matches any run of characters and `?` any one."""
    precision: Precision
    """Int8 is never promoted by a budget. Int16 widens the layers' inputs and outputs. Float also keeps their
    weights in float."""
