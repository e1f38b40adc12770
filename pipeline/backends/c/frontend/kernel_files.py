"""The C kernels, which are joined into one source file. All that they define is static, so they need no prefix."""

from collections.abc import Iterable
from importlib.resources import files
from typing import NamedTuple


class _Kernel(NamedTuple):
    code_bytes: int
    """On a Cortex-M4 at -O2, with the library routines that it brings in, rounded up."""
    needs: tuple[str, ...] = ()
    fixed_point: str = ""
    """The kernel that takes its place in fixed point, where it does not serve both."""
    sets_errno: bool = False


# In an order in which they compile.
_KERNELS = {
    "numbers": _Kernel(0, fixed_point="fixed/numbers"),
    "fixed/numbers": _Kernel(0),
    "fixed/octaves": _Kernel(600),
    "wave/source": _Kernel(1200),
    "wave/border": _Kernel(300),
    "wave/framing": _Kernel(100),
    "wave/history": _Kernel(300),
    "interpolation": _Kernel(200),
    "frame/affine": _Kernel(100),
    "frame/operate": _Kernel(400),
    "wave/range": _Kernel(300),
    "wave/rescale": _Kernel(1100, ("interpolation",)),
    "wave/pad": _Kernel(400),
    "wave/affine": _Kernel(200, ("frame/affine",)),
    "wave/operate": _Kernel(200, ("frame/operate",)),
    "wave/level": _Kernel(1200, ("wave/range", "frame/affine"), "fixed/level"),
    "fixed/level": _Kernel(1100, ("wave/range", "fixed/octaves")),
    "wave/emphasis": _Kernel(300),
    "wave/resample": _Kernel(1700),
    "fft/passes": _Kernel(100),
    "fft/radix_4": _Kernel(800, ("fft/passes",)),
    "fft/radix_2": _Kernel(100, ("fft/passes",)),
    "fft/radix_odd": _Kernel(700, ("fft/passes",)),
    "fft/forward": _Kernel(400, ("fft/passes",)),
    "fft/power": _Kernel(100, ("fft/forward",)),
    "fixed/magnitudes": _Kernel(750, ("fft/forward",)),
    "fixed/bins": _Kernel(150, ("fixed/octaves",)),
    "fixed/bands": _Kernel(200, ("fixed/octaves",)),
    "fixed/amplify": _Kernel(250, ("fixed/octaves",)),
    "frame/clamp": _Kernel(100),
    "complex/parts": _Kernel(0),
    "complex/spectrum": _Kernel(150, ("complex/parts", "fft/forward")),
    "complex/power": _Kernel(100, ("complex/parts",)),
    "complex/phase": _Kernel(1100, ("complex/parts",)),
    "complex/polar": _Kernel(4500, sets_errno=True),
    "complex/mask": _Kernel(150, ("complex/parts",)),
    "fft/inverse": _Kernel(500, ("complex/parts", "fft/passes")),
    "frame/roots": _Kernel(50),
    "frame/exponent": _Kernel(2400, sets_errno=True),
    "frame/bank": _Kernel(250),
    "frame/logarithm": _Kernel(250, fixed_point="fixed/logarithm"),
    "fixed/logarithm": _Kernel(150, ("fixed/octaves",)),
    "frame/store": _Kernel(100),
    "frame/store_integers": _Kernel(150, fixed_point="fixed/store_integers"),
    "fixed/store_integers": _Kernel(150),
    "fixed/store_floats": _Kernel(100),
    "chain/rounding": _Kernel(0),
    "chain/slide": _Kernel(300),
    "chain/emphasis": _Kernel(60),
    "chain/overlap": _Kernel(400),
    "matrix/axes": _Kernel(0),
    "complex/gains": _Kernel(100, ("matrix/axes",)),
    "matrix/bands": _Kernel(150, ("matrix/axes",)),
    "matrix/peak": _Kernel(200),
    "matrix/bank": _Kernel(300, ("matrix/axes",)),
    "matrix/deltas": _Kernel(600, ("matrix/axes",)),
    "matrix/copy": _Kernel(200, ("matrix/axes",)),
    "matrix/as_wave": _Kernel(300),
    "matrix/level": _Kernel(100, ("wave/level", "matrix/as_wave"), "fixed/matrix_level"),
    "fixed/matrix_level": _Kernel(100, ("fixed/level", "fixed/amplify", "matrix/as_wave")),
    "matrix/pad": _Kernel(400, ("matrix/axes",)),
    "matrix/rescale": _Kernel(600, ("matrix/axes", "interpolation")),
}
_ERRNO_BYTES = 1080  # newlib keeps errno in a structure of this size.


def with_needs(names: Iterable[str], *, fixed_point: bool = False) -> list[str]:
    wanted, waiting = set(), ["numbers", *names]
    while waiting:
        name = waiting.pop()
        name = (fixed_point and _KERNELS[name].fixed_point) or name
        wanted.add(name)
        waiting += _KERNELS[name].needs
    return [name for name in _KERNELS if name in wanted]


def sources(names: Iterable[str]) -> list[str]:
    folder = files(__package__) / "kernels"
    return [folder.joinpath(f"{name}.c").read_text(encoding="utf-8").rstrip() for name in names]


def library_ram_bytes(names: Iterable[str]) -> int:
    return _ERRNO_BYTES * any(_KERNELS[name].sets_errno for name in names)


def code_bytes(names: Iterable[str]) -> int:
    return sum(_KERNELS[name].code_bytes for name in names)
