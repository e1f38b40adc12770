"""The geometry of convolutions and pools, with ONNX's automatic padding and `ceil_mode` worked out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Sizes: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """Each field has a value for each spatial axis."""

    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes
    """Padding; for a transposed convolution, what is cropped from its full result."""
    after: Sizes
    """Likewise at the far end. A last window may hang over it, and a negative crop adds positions."""
    size: Sizes
    """Of the result."""

    @property
    def extents(self) -> Sizes:
        return _extents(self.kernel, self.dilations)


def sliding_window(attributes: Mapping[str, Any], kernel: Sizes, sizes: Sizes) -> Window:
    strides, dilations, before, after = _stated(attributes, len(sizes))
    extents = _extents(kernel, dilations)
    if _is_same(attributes):
        needed = zip(sizes, strides, extents, strict=True)
        before, after = _shared_out(attributes, [(n - 1) // step * step + extent - n for n, step, extent in needed])
    counts = []
    for size, stride, extent, start, end in zip(sizes, strides, extents, before, after, strict=True):
        steps, rest = divmod(start + size + end - extent, stride)
        # ceil_mode adds a window that hangs over the end, unless it would start beyond the input.
        hangs_over = attributes.get("ceil_mode") and rest and (steps + 1) * stride < start + size
        counts.append(steps + 1 + bool(hangs_over))
    return Window(kernel, strides, dilations, before, after, tuple(counts))


def transposed_window(attributes: Mapping[str, Any], kernel: Sizes, sizes: Sizes) -> Window:
    strides, dilations, before, after = _stated(attributes, len(sizes))
    extra = attributes.get("output_padding", [0] * len(sizes))
    full = [
        (n - 1) * step + extent for n, step, extent in zip(sizes, strides, _extents(kernel, dilations), strict=True)
    ]
    axes = range(len(sizes))
    size = tuple(full[i] + extra[i] - before[i] - after[i] for i in axes)
    if "output_shape" in attributes or _is_same(attributes):
        size = tuple(attributes.get("output_shape", [sizes[i] * strides[i] for i in axes]))[-len(sizes) :]
        before, _ = _shared_out(attributes, [full[i] + extra[i] - size[i] for i in axes])
    return Window(kernel, strides, dilations, before, tuple(full[i] - before[i] - size[i] for i in axes), size)


def _extents(kernel: Sizes, dilations: Sizes) -> Sizes:
    return tuple((taps - 1) * gap + 1 for taps, gap in zip(kernel, dilations, strict=True))


def _stated(attributes: Mapping[str, Any], count: int) -> tuple[Sizes, Sizes, Sizes, Sizes]:
    strides, dilations = (tuple(attributes.get(name, [1] * count)) for name in ("strides", "dilations"))
    pads = tuple(attributes.get("pads", [0] * 2 * count))
    return strides, dilations, pads[:count], pads[count:]


def _is_same(attributes: Mapping[str, Any]) -> bool:
    return attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _shared_out(attributes: Mapping[str, Any], totals: Sequence[int]) -> tuple[Sizes, Sizes]:
    less, more = (tuple((max(total, 0) + odd) // 2 for total in totals) for odd in (0, 1))
    return (less, more) if attributes.get("auto_pad") == "SAME_UPPER" else (more, less)
