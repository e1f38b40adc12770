"""The C kernels, which are joined into one source file. All that they define is static, so they need no prefix."""

from collections.abc import Iterable
from importlib.resources import files
from typing import NamedTuple


class _Kernel(NamedTuple):
    code_bytes: int
    """On a Cortex-M4 at -O2, with the library routines that it brings in, rounded up."""
    needs: tuple[str, ...] = ()


# In an order in which they compile.
_KERNELS = {
    "wave": _Kernel(1400),
    "border": _Kernel(300),
    "framing": _Kernel(300),
    "interpolation": _Kernel(2900),
    "affine": _Kernel(300),
    "wave_rescale": _Kernel(300, ("interpolation",)),
    "wave_pad": _Kernel(400),
    "wave_affine": _Kernel(200, ("affine",)),
    "wave_level": _Kernel(2200),
    "wave_emphasis": _Kernel(300),
    "wave_resample": _Kernel(1700),
    "spectrum": _Kernel(1200),
    "roots": _Kernel(300),
    "exponent": _Kernel(2200),
    "mel": _Kernel(200),
    "logarithm": _Kernel(900),
    "peak": _Kernel(200),
    "cepstra": _Kernel(200),
    "axes": _Kernel(0),
    "deltas": _Kernel(600, ("axes",)),
    "matrix_copy": _Kernel(200, ("axes",)),
    "matrix_level": _Kernel(200, ("wave_level",)),
    "matrix_pad": _Kernel(400, ("axes",)),
    "matrix_rescale": _Kernel(600, ("axes", "interpolation")),
    "history": _Kernel(300),
}
_ALWAYS = ("wave", "border", "framing")
_SETTING_ERRNO = {"wave_level", "roots", "exponent", "logarithm"}
_ERRNO_BYTES = 1080  # newlib keeps errno in a structure of this size.


def _with_needs(names: Iterable[str]) -> list[str]:
    wanted = {*_ALWAYS, *(each for name in names for each in (name, *_KERNELS[name].needs))}
    return [name for name in _KERNELS if name in wanted]


def sources(names: Iterable[str]) -> list[str]:
    folder = files(__package__) / "kernels"
    return [(folder / f"{name}.c").read_text(encoding="utf-8").rstrip() for name in _with_needs(names)]


def library_ram_bytes(names: Iterable[str]) -> int:
    return _ERRNO_BYTES if _SETTING_ERRNO.intersection(_with_needs(names)) else 0


def code_bytes(names: Iterable[str]) -> int:
    return sum(_KERNELS[name].code_bytes for name in _with_needs(names))
