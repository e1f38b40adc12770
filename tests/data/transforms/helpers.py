"""Runs transformations as the provider does, holding each to the size that it promised."""

from dataclasses import replace

import numpy as np

from pipeline.recipe.spec import Spec


def spec_of(frame, rate=None):
    return Spec(frame.shape, frame.dtype.name, rate, "HWC")


def run(frame, *steps, rate=None):
    spec = spec_of(frame, rate)
    for step in steps:
        promised, before = step.output_spec(spec), frame
        before.flags.writeable = False
        frame = step.apply(before, spec)
        assert frame.dtype.name == promised.dtype
        assert all(size in (None, actual) for size, actual in zip(promised.shape, frame.shape, strict=True))
        spec = replace(promised, shape=frame.shape)
    return frame


def run_audio(samples, *steps, rate=16000):
    """For mono samples. A single channel's axis is dropped from the result, and so is a waveform's row."""
    result = run(np.array(samples, np.float32)[None, :, None], *steps, rate=rate)
    result = result[..., 0] if result.shape[2] == 1 else result
    return result[0] if result.ndim == 2 and len(result) == 1 else result


def sound(samples, rate=16000, seed=0):
    """A chirp, a tone and noise under a swelling envelope, in 16-bit steps."""
    time = np.arange(samples) / rate
    noise = np.random.RandomState(seed).standard_normal(samples)  # The legacy generator's stream never changes.
    mix = 0.4 * np.sin(2 * np.pi * (200 + 1500 * time) * time) + 0.2 * np.sin(2 * np.pi * 440 * time + 1) + 0.05 * noise
    envelope = 0.55 + 0.45 * np.cos(2 * np.pi * 3 * time)
    return (np.rint(mix * envelope * 32767) / 32768).astype(np.float32)


def agreement_db(expected, actual):
    assert expected.shape == actual.shape
    expected = expected.astype(np.float64)
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((expected - actual) ** 2), 1e-30))
