"""Audio is read whole or refused."""

import io
import struct
import subprocess

import numpy as np
import pytest
import soundfile

from pipeline.data.readers import audio
from pipeline.support.errors import DataError
from tests.data.helpers import FOLDER, built, loaded

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 16000)
BURST = np.concatenate([NOISE, 0.3 * np.sin(np.arange(80000) / 20)])
"""Its first MP3 frames are its largest."""
CHUNKED = [(name, "FILE") for name in ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF")]
CHUNKED += [("WAV", "BIG"), ("AU", "LITTLE"), ("AIFF", "LITTLE")]
TAG = b"ID3\3\0\0\0\0\2\0" + b"\xff\xfb\x90\0" * 64


def encoded(format, samples=NOISE, rate=16000, **options):
    soundfile.write(stream := io.BytesIO(), samples, rate, format=format, **options)
    return stream.getvalue()


def without_index(content):
    """As an encoder writes to a pipe: the first frame, which would hold the length, is left out."""
    return content[content.index(content[:2], content.index(b"LAME") + 36) :]


@pytest.fixture
def read(tmp_path):
    def read(content, window=None):
        path = tmp_path / f"take{len(list(tmp_path.iterdir()))}"
        path.write_bytes(content)
        header, samples = audio.read(str(path), window)
        assert window or audio.header(str(path)) == header
        return samples[0, :, 0]

    return read


@pytest.mark.parametrize(("format", "endian"), [*CHUNKED, ("FLAC", "FILE"), ("OGG", "FILE"), ("MP3", "FILE")])
def test_a_cut_anywhere_is_refused(read, format, endian):
    content = encoded(format, endian=endian)
    assert len(read(content)) == len(NOISE)

    for kept in (*range(0, 130, 7), *np.linspace(130, len(content) - 2, 25, dtype=int)):
        with pytest.raises(DataError, match="take"):
            read(content[:kept])


@pytest.mark.parametrize(("format", "endian"), [*CHUNKED, ("OGG", "FILE")])
def test_joined_files_are_refused_but_a_tag_or_padding_is_not(read, format, endian):
    content = encoded(format, endian=endian)

    with pytest.raises(DataError, match=r"counts only|several recordings"):
        read(content + content)
    if format in ("WAV", "AIFF"):
        assert len(read(content + TAG * 4)) == len(read(content + bytes(4096))) == len(NOISE)


def test_a_header_that_was_never_brought_up_to_date_is_refused(read):
    with pytest.raises(DataError, match="counts only 8,000"):
        read(encoded("WAV", NOISE[:4000])[:44] + encoded("WAV")[44:])


@pytest.mark.parametrize("size", [0x7FFF0000, 0x7FFFEFFF, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_a_wav_of_unknown_size_is_read_to_its_end(read, size):
    content = bytearray(encoded("WAV"))
    content[4:8], content[40:44] = struct.pack("<I", min(size + 36, 0xFFFFFFFF)), struct.pack("<I", size)

    np.testing.assert_allclose(read(content), NOISE, atol=2**-15)


@pytest.mark.parametrize("bits", ["16", "24"])
@pytest.mark.parametrize("format", ["wav", "aiff", "aifc", "au", "flac", "w64", "caf"])
def test_what_sox_writes_to_a_pipe_is_read_whole_or_refused(read, program, format, bits):
    command = [program("sox"), "-D", "-t", "f64", "-r", "16000", "-c", "1", "-", "-b", bits, "-t", format, "-"]
    content = subprocess.run(command, input=NOISE.tobytes(), capture_output=True, check=True).stdout

    if format in ("flac", "w64", "caf"):
        with pytest.raises(DataError, match="take"):
            read(content)
    else:
        np.testing.assert_allclose(read(content), NOISE, atol=2**-15)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 2), (22050, 1), (44100, 1), (44100, 2), (48000, 1)])
def test_an_mp3_without_an_index_is_read_whole(read, rate, channels):
    content = encoded("MP3", np.stack([BURST] * channels, 1), rate)
    piped, delay = without_index(content), 1105  # Only the index says how much the codec's delay adds.

    for variant in (piped, TAG + piped + b"TAG" + bytes(125)):
        whole = read(variant)
        np.testing.assert_allclose(whole[delay:][: len(BURST)], read(content), atol=1e-5)
    np.testing.assert_allclose(read(piped, (90000, 4000)), whole[90000:94000], atol=1e-5)
    np.testing.assert_allclose(read(content, (90000, 4000)), read(content)[90000:94000], atol=1e-5)
    with pytest.raises(DataError, match="ends inside a frame"):
        read(piped[:-5])


def test_joined_mp3_files_are_read_whole_if_they_are_alike(read):
    content = encoded("MP3")

    assert len(read(content + TAG + content)) == 2 * len(read(without_index(content)))
    with pytest.raises(DataError, match="changes its sample rate"):
        read(content + encoded("MP3", rate=44100))


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32", "IMA_ADPCM", "MS_ADPCM", "NMS_ADPCM_32"])
def test_every_coding_can_be_cut_into_windows(tmp_path, subtype):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "x.wav").write_bytes(encoded("WAV", rate=8000, subtype=subtype))

    windows = loaded(built(tmp_path, FOLDER + "WindowDuration=0.5"))

    with soundfile.SoundFile(tmp_path / "data" / "x.wav") as sound:
        expected = sound.read(16000, dtype="float32").reshape(4, -1)
    assert sorted(each.tobytes() for each in windows) == sorted(each.tobytes() for each in expected)
