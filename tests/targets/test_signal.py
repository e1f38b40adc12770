import base64
import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pipeline.model.streaming.stream import Framing
from pipeline.support.errors import DataError
from pipeline.targets.signal import Signal
from tests.targets.helpers import Item, score, site

TIME = np.arange(1600) / 8000
TONE, OTHER = 0.5 * np.sin(2 * np.pi * 200 * TIME), 0.5 * np.sin(2 * np.pi * 500 * TIME)  # Orthogonal.
ITEM = Item("a", path=Path("/noisy/room/a.flac"))


def test_figures_against_float_equal_their_closed_forms():
    result, verdicts = score(
        Signal(min_snr=10, min_si_sdr=19, min_cosine=0.999, max_error=0.5),
        site((1, 1600)),
        [(ITEM, [TONE], [0.5 * TONE + 0.05 * OTHER])],
    )
    got = result["export"]
    assert got["snr_db"] == pytest.approx(-10 * np.log10(0.25 + 0.0025))
    assert got["si_sdr_db"] == pytest.approx(20)
    assert got["cosine"] == pytest.approx(1 / np.sqrt(1.01))
    assert got["max_error"] == pytest.approx(np.abs(0.5 * TONE - 0.05 * OTHER).max())
    assert [key for key, each in verdicts.items() if each.met] == ["MinSiSdr", "MaxError"]
    assert result["audio"] == []


def test_silence_from_the_export_is_the_worst_score_and_a_silent_reference_has_none():
    samples = [(ITEM, [TONE], [0 * TONE]), (ITEM, [0 * TONE], [TONE])]
    assert score(Signal(), site((1, 1600)), samples)[0]["export"]["si_sdr_db"] == -200


def test_streamed_audio_is_joined_delayed_and_held_to_its_reference(tmp_path):
    (tmp_path / "room").mkdir()
    soundfile.write(tmp_path / "room/a.wav", TONE[:1590], 8000, "FLOAT")
    soundfile.write(tmp_path / "a.wav", OTHER, 8000)  # Of the same stem, but a worse match for the folders.
    before, after = (np.roll(TONE + gain * OTHER, 80).reshape(20, 1, 80) for gain in (0.01, 0.1))
    at = site((1, 80), sample_rate=8000, framing=Framing(80, 80), items=[ITEM])

    result, verdicts = score(Signal(reference=tmp_path, delay=80, max_snr_drop=3), at, [(ITEM, before, after)])

    assert (result["float"]["snr_db"], result["export"]["snr_db"]) == pytest.approx((40, 20), abs=0.01)
    assert (verdicts["MaxSnrDrop"].value, verdicts["MaxSnrDrop"].met) == (pytest.approx(20, abs=0.01), False)
    played, rate = soundfile.read(io.BytesIO(base64.b64decode(result["audio"][0]["export"])))
    assert rate == 8000
    np.testing.assert_allclose(played, (TONE + 0.1 * OTHER)[:1520], atol=1e-4)


def test_a_reference_at_another_rate_is_resampled(tmp_path):
    soundfile.write(tmp_path / "a.flac", 0.5 * np.sin(2 * np.pi * 200 * np.arange(3200) / 16000), 16000)
    result, _ = score(Signal(reference=tmp_path), site((1, 1600), sample_rate=8000), [(ITEM, [TONE], [TONE])])
    assert result["export"]["snr_db"] > 50


def test_arrays_serve_as_references(tmp_path):
    np.save(tmp_path / "a.npy", [[1, 2, 3], [4, 5, 6]])
    output = [[[1, 2, 3], [4, 5, 8]]]
    assert score(Signal(reference=tmp_path), site((1, 2, 3)), [(ITEM, output, output)])[0]["float"]["max_error"] == 2
    with pytest.raises(DataError, match="holds 2x3, but y is 1x3x2"):
        score(Signal(reference=tmp_path), site((1, 3, 2)), [(ITEM, np.ones((1, 3, 2)), np.ones((1, 3, 2)))])


@pytest.mark.parametrize(("samples", "message"), [(800, "holds 1x800, but y is 1x1600"), (None, "cannot read")])
def test_a_wrong_reference_is_named(tmp_path, samples, message):
    (tmp_path / "a.wav").write_text("not audio")
    if samples:
        soundfile.write(tmp_path / "a.wav", TONE[:samples], 8000)
    with pytest.raises(DataError, match=message):
        score(Signal(reference=tmp_path), site((1, 1600), sample_rate=8000), [(ITEM, [TONE], [TONE])])


def test_check_finds_missing_references(tmp_path):
    (missing,) = Signal(reference=tmp_path).check(site((1, 4), items=[ITEM]))
    assert "has no a.wav or .flac or .npy" in str(missing)
    assert [error.key for error in Signal(max_si_sdr_drop=1).check(site((1, 4)))] == ["MaxSiSdrDrop"]


def test_a_window_of_a_recording_is_held_to_the_same_window_of_its_reference(tmp_path):
    soundfile.write(tmp_path / "a.flac", np.zeros(2400), 8000)
    soundfile.write(tmp_path / "a.wav", np.concatenate([OTHER, TONE[:800]]), 8000, "FLOAT")
    last, padded = Item("a", path=tmp_path / "a.flac", window=(1600, 1600)), [np.pad(TONE[:800], (0, 800))]
    result, _ = score(Signal(reference=tmp_path), site((1, 1600), sample_rate=8000), [(last, padded, padded)])
    assert result["export"]["max_error"] == 0
