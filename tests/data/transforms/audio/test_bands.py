import librosa
import numpy as np
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

from pipeline.checks.recipe import check_stimuli, load_recipe
from pipeline.data.transforms.arithmetic import Clamp
from pipeline.data.transforms.audio.bands import Concatenate, ERBBands, FilterBank, NormalizeBands, StackFrames
from pipeline.data.transforms.audio.complex_steps import STFT
from pipeline.data.transforms.audio.spectral import Spectrogram
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError
from tests.conftest import ROOT
from tests.data.transforms.audio.test_complex_steps import noise, through


def power(**keys):
    return through(Spectrogram(fft_length=64, hop=50, power=2, **keys), noise())


@pytest.mark.parametrize("stored", [np.asarray, np.transpose])
def test_a_bank_from_a_file_gives_librosas_bands_and_spreads_them_back(tmp_path, stored):
    filters = librosa.filters.mel(sr=8000, n_fft=64, n_mels=6)
    np.save(tmp_path / "mel.npy", stored(filters))
    bands = through(FilterBank(file=tmp_path / "mel.npy"), power())
    expected = librosa.feature.melspectrogram(y=noise().values.ravel(), sr=8000, n_fft=64, hop_length=50, n_mels=6)
    np.testing.assert_allclose(bands.values[..., 0], expected, rtol=1e-4)
    spread = through(FilterBank(file=tmp_path / "mel.npy", inverse=True), bands)
    np.testing.assert_allclose(spread.values[..., 0], filters.T @ expected, rtol=1e-4)


def test_erb_bands_have_deepfilternets_widths():
    spec = Spectrogram(fft_length=960).output_spec(Spec((1, 4800, 1), sample_rate=48000))
    means = ERBBands().matrix(spec)
    widths = [*[2] * 13, 5, 5, 7, 7, 8, 10, 12, 13, 15, 18, 20, 24, 28, 31, 37, 42, 50, 56, 67]
    assert np.count_nonzero(means, axis=1).tolist() == widths
    np.testing.assert_allclose(means @ ERBBands(inverse=True).matrix(spec), np.eye(32))


@pytest.mark.parametrize("axis", ["Rows", "Columns"])
def test_frames_are_stacked_oldest_first_and_normalized_band_by_band(tmp_path, axis):
    frames, (mean, deviation) = power(time_axis=axis), np.random.default_rng(0).uniform(1, 2, (2, 33))
    rows = frames.spec.in_rows(frames.values)[..., 0]
    stacked = through(StackFrames(frames=5, hop=2), frames)
    expected = np.hstack([rows[first : len(rows) - 4 + first : 2] for first in range(5)])
    np.testing.assert_array_equal(stacked.spec.in_rows(stacked.values)[..., 0], expected)
    assert stacked.spec.frame_rate == 80

    np.save(tmp_path / "deviation.npy", deviation[:, None])
    normal = through(NormalizeBands(mean=tuple(mean), deviation_file=tmp_path / "deviation.npy"), frames)
    np.testing.assert_allclose(normal.spec.in_rows(normal.values)[..., 0], (rows - mean) / deviation, rtol=1e-5)
    joined = through(Concatenate(), frames, power(time_axis="Rows"))
    np.testing.assert_array_equal(joined.spec.in_rows(joined.values)[..., 0], np.hstack([rows, rows]))


def test_a_clamp_holds_either_end():
    wave = noise()
    np.testing.assert_array_equal(through(Clamp(min=0), wave).values, np.maximum(wave.values, 0))
    np.testing.assert_array_equal(through(Clamp(min=-1, max=0.5), wave).values, wave.values.clip(-1, 0.5))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda _: NormalizeBands(mean=(1, 2)), "Mean has 2 values, but the frames .* have 33"),
        (lambda _: NormalizeBands(deviation=(0,)), "deviation of band 0 is 0"),
        (lambda folder: NormalizeBands(mean_file=folder / "text.npy"), "cannot read"),
        (lambda folder: NormalizeBands(mean_file=folder / "nan.npy"), "NaN"),
        (lambda folder: FilterBank(file=folder / "small.npy"), "is 2x3, but the frames have 33"),
        (lambda _: ERBBands(), "do not fit in 33 bins"),
        (lambda _: StackFrames(frames=50), "does not fit in the 21"),
        (lambda _: Clamp(min=1, max=0), "not above Min"),
    ],
)
def test_operands_that_do_not_fit_are_named(tmp_path, make, words):
    (tmp_path / "text.npy").write_text("1 2 3")
    np.save(tmp_path / "nan.npy", np.full(33, np.nan))
    np.save(tmp_path / "small.npy", np.ones((2, 3)))
    with pytest.raises(SectionError, match=words):
        make(tmp_path).output_spec(power().spec)


def test_bands_of_a_complex_spectrum_are_refused():
    with pytest.raises(SectionError, match="is complex"):
        ERBBands(bands=4).output_spec(STFT(fft_length=64).output_spec(noise().spec))


def test_the_wake_words_recipe_gives_the_features_that_it_was_trained_on(corpus):
    recipe = load_recipe(ROOT / "configs/corpus/wake_word.ini", {"CORPUS": str(corpus)})
    stimuli = check_stimuli(recipe)
    item = stimuli.scoring_items()[0]
    wave = soundfile.read(item.path)[0]
    edges = np.linspace(0, np.log1p(8000 / 700), 42)
    mels = np.log1p(np.linspace(0, 8000, 513) / 700)[:, None]
    bands = np.maximum(0, np.minimum(mels - edges[:-2], edges[2:] - mels) / edges[1])
    frames = sliding_window_view(wave - 0.96875 * np.r_[0, wave[:-1]], 1024)[::512] * np.hamming(1024)
    decibels = 10 * np.log10(np.maximum(abs(np.fft.rfft(frames)) ** 2 / 1024, 1e-30) @ bands)
    (features,) = stimuli.load(item, stimuli.scoring_split)
    np.testing.assert_allclose(features[:, 0], np.clip((decibels + 52) / 64, 0, 1), atol=1e-5)
