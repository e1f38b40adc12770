import struct
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from pipeline.data.items import Entry
from pipeline.data.readers import FileReader
from pipeline.support.errors import DataError
from tests.data.helpers import FOLDER, built, loaded, names, picture, refusal, sound, step, tone, words

SOUNDS = [
    ("x.wav", "WAV", "PCM_U8", 2**-7),
    ("x.WAV", "WAV", "PCM_16", 2**-15),
    ("x.wav", "WAV", "PCM_24", 2**-23),
    ("x.wav", "WAV", "PCM_32", 1e-7),
    ("x.wav", "WAV", "FLOAT", 1e-7),
    ("x.wav", "WAV", "DOUBLE", 1e-7),
    ("x.wav", "WAV", "ULAW", 0.02),
    ("x.wav", "WAVEX", "PCM_24", 2**-23),
    ("x.wav", "RF64", "PCM_16", 2**-15),
    ("x.flac", "FLAC", "PCM_24", 2**-23),
    ("x.ogg", "OGG", "VORBIS", 0.08),
    ("x.mp3", "MP3", "MPEG_LAYER_III", 0.08),
]
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 4), np.uint8)


def read(path):
    entry = Entry(path.name, path=path)
    header, (frame,) = FileReader().read(entry)
    assert FileReader().header(entry) == header
    return frame


@pytest.mark.parametrize(("name", "format", "subtype", "tolerance"), SOUNDS)
def test_every_audio_format_gives_the_same_tone(tmp_path, name, format, subtype, tolerance):
    frame = read(sound(tmp_path / name, tone(8000), format=format, subtype=subtype))

    np.testing.assert_allclose(frame[0, :, 0], tone(8000), rtol=0, atol=tolerance * 1.01)


@pytest.mark.parametrize(("name", "format", "subtype", "_"), SOUNDS)
@pytest.mark.parametrize("kept", [0.002, 0.6])
def test_cut_audio_is_refused_by_name(tmp_path, name, format, subtype, _, kept):
    path = sound(tmp_path / name, np.random.default_rng(0).uniform(-1, 1, 16000), format=format, subtype=subtype)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])

    with pytest.raises(DataError, match=name):
        read(path)


def test_a_wav_written_to_a_pipe_is_read_to_its_end(tmp_path):
    path = sound(tmp_path / "x.wav")
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 4 + content[8:40] + b"\xff" * 4 + content[44:])

    np.testing.assert_allclose(read(path)[0, :, 0], tone(), atol=2**-15)


@pytest.mark.parametrize(("subtype", "scale"), [("PCM_U8", 128), ("PCM_16", 32768), ("PCM_24", 2**23), ("FLOAT", 1)])
def test_integer_range_gives_pcm_its_raw_values(tmp_path, subtype, scale):
    sound(tmp_path / "data" / "x.wav", np.array([-1, 0, 0.5]), subtype=subtype)

    (clip,) = loaded(built(tmp_path, FOLDER + "[sp]\nSampleRange=Integer"))

    assert clip.ravel().tolist() == [-scale, 0, scale / 2]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
@pytest.mark.parametrize("transparent", [False, True])
def test_a_png_header_tells_what_decoding_gives(tmp_path, mode, transparent):
    colours = {"L": 3, "P": 3, "RGB": (1, 2, 3)}
    options = {"transparency": colours[mode]} if transparent and mode in colours else {}
    Image.new(mode, (5, 4)).save(tmp_path / "x.png", **options)

    assert read(tmp_path / "x.png").shape[:2] == (4, 5)


@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("RGB", 3), ("CMYK", 3)])
def test_a_jpeg_is_turned_upright_and_ignores_trailing_bytes(tmp_path, mode, channels):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new(mode, (5, 4)).save(tmp_path / "x.jpg", exif=exif, progressive=True)
    (tmp_path / "x.jpg").write_bytes((tmp_path / "x.jpg").read_bytes() + bytes(100))

    assert read(tmp_path / "x.jpg").shape == (5, 4, channels)


def test_a_png_with_much_metadata_is_turned_upright(tmp_path):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 6
    text.add_text("history", "x" * 3_000_000, zip=True)
    Image.new("RGB", (5, 4)).save(tmp_path / "x.png", exif=exif, pnginfo=text)

    assert read(tmp_path / "x.png").shape == (5, 4, 3)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif", "ppm"])
def test_colour_is_bgr(tmp_path, suffix):
    Image.fromarray(PIXELS[..., :3]).save(tmp_path / f"x.{suffix}")

    np.testing.assert_array_equal(read(tmp_path / f"x.{suffix}"), PIXELS[..., 2::-1])


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp"])
def test_a_cut_image_is_refused_from_its_header(tmp_path, suffix):
    path = picture(tmp_path / f"x.{suffix}", PIXELS[..., :3])
    path.write_bytes(path.read_bytes()[:-200])

    with pytest.raises(DataError, match=f"x.{suffix}"):
        FileReader().header(Entry("x", path=path))


def test_a_header_that_promises_too_much_is_refused_undecoded(tmp_path):
    content = bytearray(picture(tmp_path / "x.png", PIXELS).read_bytes())
    content[16:24] = struct.pack(">II", 30000, 30000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "x.png").write_bytes(content)
    flac = bytearray(sound(tmp_path / "x.flac").read_bytes())
    flac[22:26] = struct.pack(">I", 2**31)
    (tmp_path / "x.flac").write_bytes(flac)

    for name in ("x.png", "x.flac"):
        with pytest.raises(DataError, match="above the limit"):
            read(tmp_path / name)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@pytest.mark.parametrize("name", ["x.wav", "x.flac", "x.png", "x.jpg"])
@given(edits=st.dictionaries(st.integers(0, 60), st.integers(0, 255), max_size=4), length=st.integers(0, 2000))
def test_a_damaged_header_raises_nothing_but_a_data_error(tmp_path, name, edits, length):
    path = tmp_path / name
    content = bytearray(
        (sound(path) if name in ("x.wav", "x.flac") else picture(path, PIXELS[:4, :4, :3])).read_bytes()
    )
    for position, value in edits.items():
        content[position] = value
    path.write_bytes(content[:length])

    for method in (FileReader().header, FileReader().read):
        try:
            method(Entry(name, path=path))
        except DataError as error:
            assert name in str(error)


def test_grey_alpha_and_deep_images_meet_the_declared_size(tmp_path, caplog):
    grey = PIXELS[..., 0]
    colour = np.dstack([grey] * 3)
    images = [colour, grey, np.dstack([colour, PIXELS[..., 3]]), colour.astype(np.uint16) * 257]
    for index, pixels in enumerate(images):
        picture(tmp_path / "data" / f"{index}.png", pixels)

    for channels in (3, 1):
        actual = loaded(built(tmp_path, FOLDER + f"[sp]\nSize=32 24 {channels}"))
        np.testing.assert_allclose(actual, np.broadcast_to(grey / 255, (4, channels, 24, 32)), atol=1e-7)

    assert "grey images are converted to BGR: 1.png" in caplog.text
    assert "uint16 images are scaled to the others' type, uint8: 3.png" in caplog.text


def test_a_folder_that_is_all_colour_is_not_made_grey_unasked(tmp_path):
    picture(tmp_path / "data" / "x.png", PIXELS[..., :3])

    assert "CSChannel=Gray" in refusal(tmp_path, FOLDER + "[sp]\nSize=32 24 1")


@pytest.mark.parametrize(("size", "averaged"), [("Size=160 1 1", True), ("", True), ("Size=160 1 2", False)])
def test_stereo_is_averaged_unless_two_channels_are_declared(tmp_path, caplog, size, averaged):
    sound(tmp_path / "data" / "x.wav", np.stack([tone(), 0 * tone()], axis=1), subtype="FLOAT")

    (clip,) = loaded(built(tmp_path, FOLDER + f"[sp]\n{size}"))

    np.testing.assert_allclose(clip[:, 0], [tone() / 2] if averaged else [tone(), 0 * tone()], atol=1e-7)
    assert ("stereo audio is averaged" in caplog.text) is averaged


def test_mixed_rates_need_resample_and_rescale_will_not_do(tmp_path):
    words(tmp_path, yes=3)
    sound(tmp_path / "data" / "yes" / "slow.wav", tone(80, 8000), 8000)
    text = FOLDER + "[sp]\nSize=160 1 1\n"

    message = refusal(tmp_path, text + step("Transformation", "Rescale", Width=160, Height=1))

    assert "8000 Hz: yes/slow.wav" in message
    assert "ResampleTransformation and SampleRate=16000" in message
    assert len(loaded(built(tmp_path, text + step("Transformation", "Resample", SampleRate=16000)))) == 4


@pytest.fixture
def damaged(tmp_path):
    words(tmp_path, no=2, yes=2)
    (tmp_path / "data" / "no" / "text.wav").write_text("not a sound")
    (tmp_path / "data" / "no" / "gone.wav").symlink_to("nowhere.wav")
    sound(tmp_path / "data" / "yes" / "none.wav", np.zeros(0))
    sound(tmp_path / "data" / "yes" / "nan.wav", np.full(160, np.nan), subtype="FLOAT")
    return tmp_path


def test_every_unreadable_header_is_named_at_once(damaged):
    message = refusal(damaged, FOLDER)

    for fault in ("text.wav is damaged or is not an audio file", "gone.wav: No such file", "none.wav holds no samples"):
        assert fault in message


def test_skip_lists_what_it_leaves_out(damaged, caplog):
    stimuli = built(damaged, FOLDER + "OnError=Skip")

    assert names(stimuli) == ["no/00.wav", "no/01.wav", "yes/00.wav", "yes/01.wav"]
    assert sorted(stimuli.skipped) == ["no/gone.wav", "no/text.wav", "yes/nan.wav", "yes/none.wav"]
    assert all(f"skipped {name}" in caplog.text for name in stimuli.skipped)


def test_files_beyond_the_checks_budget_are_checked_when_read(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("pipeline.data.survey._BUDGET", 2)
    words(tmp_path, yes=4)
    (tmp_path / "data" / "yes" / "01.wav").write_text("not a sound")

    stimuli = built(tmp_path, FOLDER)

    assert "one in 2 of the 4 stimuli was checked" in caplog.text
    with pytest.raises(DataError, match=r"01\.wav"):
        loaded(stimuli)


def test_skipping_a_whole_label_shifts_no_other(tmp_path):
    words(tmp_path, a=1, b=4)
    (tmp_path / "data" / "a" / "00.wav").write_text("not a sound")

    stimuli = built(tmp_path, FOLDER + "OnError=Skip\nValidation=0.5")

    assert [item.label for item in stimuli.calibration_items()] == [1, 1]
