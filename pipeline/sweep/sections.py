"""The `[sweep]` section."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from pipeline.recipe.sections.registry import Role, Section, section


@section()
class Sweep(Section):
    """What `quantini sweep` varies. `quantini run` ignores this section."""

    ROLE: ClassVar[Role] = Role.SWEEP

    vary: Mapping[str, str] = Field(default_factory=dict)
    """`Vary.NAME=A,B` gives the values of a variable or a `SECTION.Key`, with one job for each combination. Without
    commas, spaces separate the values. A value with `*`, `?` or `[` stands for the files that match it."""
    timeout: Annotated[float, Field(ge=0, le=1e7)] = 0
    """The seconds after which a job is stopped and recorded as timed out; 0 is never."""
    latency: bool = True
    """Whether the models are timed. Without timings, the same sweep always writes the same results."""
    interpreter: Path | None = None
    """A Python with NumPy and another ONNX Runtime, which scores and times the ONNX exports in place of ours. Needs
    `--allow-commands`."""
