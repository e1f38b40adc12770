"""The complex STFT and its way back, against librosa."""

import librosa
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.transforms.audio.complex_steps import STFT, ApplyMask, ComplexLayout, Magnitude, Phase, Polar
from pipeline.data.transforms.audio.spectral import Frame, Spectrogram
from pipeline.data.transforms.audio.synthesis import InverseFFT, InverseSTFT, OverlapAdd
from pipeline.data.transforms.windows import Window, window
from pipeline.model.chain.links import Operation
from pipeline.model.chain.signals import Signal
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError


def noise(samples=1000, channels=1):
    values = np.random.default_rng(0).normal(size=(1, samples, channels)).astype(np.float32)
    return Signal(values, Spec(values.shape, sample_rate=8000, layout="HWC"))


def through(step, *inputs):
    """The step's result, whose size must be the one that it promised."""
    specs = [each.spec for each in inputs]
    promised = step.combined_spec(specs) if len(specs) > 1 else step.output_spec(*specs)
    names = tuple(map(str, range(len(inputs))))
    result = Operation("step", step, names, promised, "step").run(dict(zip(names, inputs, strict=True)))
    assert result.spec == promised
    return result


def as_complex(signal):
    return signal.values[..., 0] + 1j * signal.values[..., 1]


@pytest.mark.parametrize("length", [128, 100])
def test_the_spectrum_and_a_masked_ones_inverse_are_librosas(length):
    wave, keys = noise(), {"n_fft": 128, "win_length": length, "hop_length": 32}
    spectrum = through(STFT(fft_length=128, frame_length=length, hop=32), wave)
    expected = librosa.stft(wave.values.ravel(), **keys)
    np.testing.assert_allclose(as_complex(spectrum), expected, atol=1e-4)

    mask = spectrum._replace(values=np.random.default_rng(1).normal(size=spectrum.values.shape).astype(np.float32))
    back = through(InverseSTFT(), through(ApplyMask(), spectrum, mask))
    wanted = librosa.istft(expected * as_complex(mask), length=1000, **keys)
    np.testing.assert_allclose(back.values.ravel(), wanted, atol=1e-4)
    assert back.spec.sample_rate == 8000


@given(
    st.sampled_from([Window.ROOT_HANN, Window.VORBIS, Window.HANN, Window.HAMMING, Window.RECTANGULAR]),
    st.sampled_from([(32, 32, 16), (32, 32, 8), (32, 24, 10), (30, 30, 7), (15, 15, 5)]),
    st.sampled_from(list(ComplexLayout)),
    st.sampled_from(["librosa", "TensorFlow", "torchaudio"]),
    st.sampled_from(["None", "Window"]),
    st.integers(1, 200),
    st.integers(1, 2),
)
def test_a_causal_stft_gives_every_sample_back(shape, sizes, layout, convention, normalization, samples, channels):
    fft, length, hop = sizes
    keys = {"window": shape, "complex_layout": layout, "convention": convention, "normalization": normalization}
    wave = noise(samples, channels)
    spectrum = through(STFT(fft_length=fft, frame_length=length, hop=hop, causal=True, **keys), wave)
    np.testing.assert_allclose(through(InverseSTFT(), spectrum).values, wave.values, atol=1e-5)
    parts = through(Magnitude(), spectrum), through(Phase(), spectrum)
    frames = through(InverseFFT(), through(Polar(), *parts))
    np.testing.assert_allclose(through(OverlapAdd(normalize=True), frames).values, wave.values, atol=1e-4)


def test_each_layout_holds_the_parts_where_it_says():
    parts = {each: through(STFT(fft_length=16, complex_layout=each), noise()).values for each in ComplexLayout}
    real, imaginary = np.moveaxis(parts["Channels"], 2, 0)
    np.testing.assert_array_equal(parts["Concatenated"][..., 0], np.vstack([real, imaginary]))
    np.testing.assert_array_equal(parts["Interleaved"][1::2, :, 0], imaginary)


def test_the_new_windows_are_power_complementary_and_have_their_known_values():
    for name in (Window.ROOT_HANN, Window.VORBIS):
        halves = window(name, 64, periodic=True).reshape(2, -1)
        np.testing.assert_allclose((halves**2).sum(axis=0), 1)
    np.testing.assert_allclose(window(Window.ROOT_HANN, 8, periodic=True) ** 2, np.hanning(9)[:-1], atol=1e-12)
    assert window(Window.VORBIS, 64, periodic=True)[0] == pytest.approx(0.0009460463)  # libvorbis's table.


def test_a_real_mask_keeps_the_phase_and_complex_0_scales_each_part():
    spectrum = through(STFT(fft_length=16), noise())
    gains = through(Spectrogram(fft_length=16, time_axis="Rows"), noise())
    masked = through(ApplyMask(), spectrum, gains)
    np.testing.assert_allclose(as_complex(masked), as_complex(spectrum) * gains.values[..., 0].T, rtol=1e-5)
    np.testing.assert_array_equal(through(ApplyMask(complex=False), spectrum, spectrum).values, spectrum.values**2)


def test_plain_overlap_add_sums_the_frames_where_they_were_cut():
    wave = noise(20)
    total = through(OverlapAdd(), through(Frame(frame_length=8, hop=4), wave))
    np.testing.assert_allclose(total.values.ravel(), wave.values.ravel() * np.repeat([1, 2, 2, 2, 1], 4))


@pytest.mark.parametrize(
    ("first", "step", "words"),
    [
        (Spectrogram(fft_length=16), InverseSTFT(), "takes a complex spectrum"),
        (STFT(fft_length=16), OverlapAdd(), "is a spectrum"),
        (STFT(fft_length=16, hop=16), InverseSTFT(), "leave samples out"),
        (STFT(fft_length=16), ApplyMask(), "reads several inputs"),
    ],
)
def test_what_cannot_be_undone_is_refused(first, step, words):
    with pytest.raises(SectionError, match=words):
        step.output_spec(first.output_spec(noise().spec))


@pytest.mark.parametrize(("keys", "words"), [({"hop": 8}, "frames a second"), ({"fft_length": 32, "hop": 4}, "9 bins")])
def test_a_mask_of_other_frames_is_refused(keys, words):
    specs = [step.output_spec(noise().spec) for step in (STFT(fft_length=16), Spectrogram(**{"fft_length": 16} | keys))]
    with pytest.raises(SectionError, match=words):
        ApplyMask().combined_spec(specs)
