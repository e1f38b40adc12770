"""The keys of the C export."""

import re
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from pipeline.backends.base import Exporter
from pipeline.recipe.sections.registry import keys
from pipeline.support.errors import SectionError
from pipeline.support.files import parse_size

_TAKEN = {"q", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string", "time"}


class Rescaling(StrEnum):
    FIXED_POINT = "Fixed-point"
    FIXED_POINT16 = "Fixed-point16"
    FIXED_POINT32 = "Fixed-point32"
    FLOATING_POINT = "Floating-point"
    SINGLE_SHIFT = "Single-shift"
    DOUBLE_SHIFT = "Double-shift"


class Cpu(StrEnum):
    ANY = "any"
    CORTEX_M0PLUS = "cortex-m0plus"
    CORTEX_M3 = "cortex-m3"
    CORTEX_M4 = "cortex-m4"
    CORTEX_M7 = "cortex-m7"
    CORTEX_M33 = "cortex-m33"
    CORTEX_M55 = "cortex-m55"
    CORTEX_M85 = "cortex-m85"
    RISCV32 = "riscv32"


class Arithmetic(StrEnum):
    FLOATING_POINT = "Floating-point"
    FIXED_POINT = "Fixed-point"


@keys
class CSettings(Exporter):
    prefix: str = "model"
    """What every exported symbol starts with, so that several models link together. The header is `PREFIX.h`."""
    cpu: Cpu = Cpu.ANY
    """The core that the weights are packed for, and whose sizes are reported. With its cross-compiler and QEMU
    installed, a run also checks the export on that core and counts its instructions. Any folder builds for any CPU."""
    rescaling: Rescaling = Rescaling.FIXED_POINT
    """How a layer's sums are requantized for the next tensor. Fixed-point is Fixed-point32. The shift modes round the
    weights a second time, unless `Profile=PowerOfTwo` has already made every factor a power of two."""
    front_end: Arithmetic | None = None
    """How the audio steps compute. Unset: Fixed-point for a `Cpu` with no FPU. Steps that have no such form keep the
    whole front end in float, and `check` says so."""
    max_ram: str | None = None
    """A limit, such as `32KiB`, on the arena, scratch, input, output, front end and stack together."""
    max_flash: str | None = None
    """A limit, such as `256KiB`, on weights, tables and code, as built for `Cpu`, or else for a Cortex-M4."""
    max_instructions: Annotated[int, Field(gt=0)] | None = None
    """A limit on the instructions of one inference of the network. It needs `Cpu`, its cross-compiler and QEMU."""

    def __post_init__(self) -> None:
        require_identifier(self.prefix)
        if self.stem.lower() in _TAKEN or self.stem.lower().startswith(("q_", "model_run_")):
            problem = f"{self.stem}.h would clash with a header that the export uses"
            raise SectionError("Prefix", problem, fix="choose another prefix, such as the model's name")
        _size("MaxRam", self.max_ram)
        _size("MaxFlash", self.max_flash)
        if self.max_instructions and self.cpu is Cpu.ANY:
            raise SectionError("MaxInstructions", "no core is named to count on", fix="add one, such as Cpu=cortex-m4")

    @property
    def stem(self) -> str:
        """`kws` and `kws_` both give `kws_infer`."""
        return self.prefix.rstrip("_")

    @property
    def wants_fixed_point(self) -> bool:
        if self.front_end:
            return self.front_end is Arithmetic.FIXED_POINT
        return self.cpu in (Cpu.CORTEX_M0PLUS, Cpu.CORTEX_M3, Cpu.RISCV32)

    @property
    def ram_limit(self) -> int | None:
        return _size("MaxRam", self.max_ram)

    @property
    def flash_limit(self) -> int | None:
        return _size("MaxFlash", self.max_flash)


def require_identifier(prefix: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        problem = f"{prefix!r} cannot start a C identifier"
        raise SectionError("Prefix", problem, fix="use a letter, then up to 39 letters, digits or underscores")


def _size(key: str, text: str | None) -> int | None:
    if text is None:
        return None
    if not (size := parse_size(text)):
        raise SectionError(key, f"{text!r} is not a size", fix="write a number of bytes, or one such as 32KiB or 1MB")
    return size
