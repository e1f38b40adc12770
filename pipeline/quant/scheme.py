"""The number formats that a recipe's profiles ask for."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from pipeline.qgraph.backend import Backend, Form
from pipeline.qgraph.encoding import Encoding
from pipeline.quant.settings import Profile, Quantization, WeightClipping

_SMALLEST_SCALE = 1e-20  # Leaves the product of two scales a normal float32.
_FULL_RANGE = {Profile.FULL_RANGE, Profile.SYMMETRIC}


@dataclass(frozen=True)
class Scheme:
    activation_bits: int = 8
    symmetric: bool = False
    symmetric_16_bits: bool = False
    power_of_two: bool = False
    weight_bits: int = 8
    per_channel: bool = True
    saturation_safe: bool = True
    clip_weights: bool = False
    integer_io: bool = False
    paired: bool = False
    """Whether saturation is avoided by bounding each pair of weights, which leaves them most of their eighth bit."""

    @staticmethod
    def of(settings: Quantization) -> Scheme:
        profiles = set(settings.profile)
        narrow = Profile.INT4_WEIGHTS in profiles
        clipping = settings.weight_clipping
        return Scheme(
            activation_bits=16 if Profile.INT16_ACTIVATIONS in profiles else 8,
            symmetric=Profile.SYMMETRIC in profiles,
            power_of_two=Profile.POWER_OF_TWO in profiles,
            weight_bits=4 if narrow else 8,
            per_channel=Profile.PER_TENSOR not in profiles,
            saturation_safe=Profile.PORTABLE in profiles or not profiles & _FULL_RANGE,
            clip_weights=clipping is WeightClipping.MSE or (narrow and clipping is WeightClipping.AUTO),
            integer_io=Profile.INTEGER_IO in profiles,
        )

    def on(self, backend: Backend) -> Scheme:
        """Only sums that may saturate cost the weights a bit."""
        safe = self.saturation_safe and backend.has_layers(Form.HOST_SUMS)
        return replace(self, saturation_safe=safe, symmetric_16_bits=backend.symmetric_16_bits)

    def encoding(self, low: float, high: float, bits: int) -> Encoding:
        """The encoding nearest to this range on which zero is exact."""
        low, high = min(low, 0.0), max(high, 0.0)
        if self.symmetric or (bits == 16 and self.symmetric_16_bits):
            return Encoding(f"int{bits}", self._scale(max(-low, high) / (2 ** (bits - 1) - 1)), 0)
        top = 2**bits - 1
        if low == -high < 0:
            # An odd number of steps would put evenly spaced values, such as centred pixels, all halfway between levels.
            return Encoding(f"uint{bits}", self._scale(high / (top // 2)), top // 2 + 1)
        scale = self._scale((high - low) / top)
        # A scale rounded up leaves spare levels, which the two ends share.
        zero_point = round(top * low / (low - high)) if low < 0 else 0
        return Encoding(f"uint{bits}", scale, zero_point)

    def fixed_encoding(self, low: float, high: float, bits: int) -> Encoding:
        """For a kernel that dictates its result's range, whatever the profile."""
        if bits == 16 and self.symmetric_16_bits:
            return Encoding("int16", max(-low, high) / 2**15, 0)
        scale = (high - low) / 2**bits
        return Encoding(f"uint{bits}", scale, round(-low / scale))

    def _scale(self, step: float) -> float:
        step = max(step, _SMALLEST_SCALE)
        return float(np.float32(2.0 ** math.ceil(math.log2(step) - 1e-6) if self.power_of_two else step))
