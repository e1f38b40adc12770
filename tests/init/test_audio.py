"""What `init` tells from an audio model's sizes, and the gaps that it leaves for the rest."""

import re
import shutil

import numpy as np
import pytest
import soundfile

from pipeline.init.speakers import group_pattern
from tests.init.test_init import mean_model
from tests.recipes import desk_fixture, parse_model, write_clips  # noqa: F401

USUAL = {"Convention": "TensorFlow", "FftLength": 512, "FrameLength": 400, "Hop": 160, "Window": "RootHann"}
USUAL |= {"Power": 1, "Bands": 40, "LogScale": "Natural", "Context": 0, "ComplexLayout": "Interleaved", "Complex": 1}


def filled(desk, data, **values):
    """The draft, which `check` must refuse for its gaps alone, and pass once they are filled in."""
    outcome = desk.quantini("init", "model.onnx", data)
    desk.write(outcome.out)
    gaps = re.findall(r"^(\w+)=\?\?\?$", outcome.out, re.MULTILINE)
    assert gaps and outcome.status == 2, outcome.err
    assert all("???" in problem.place.text for problem in desk.problems()), outcome.err
    desk.write(re.sub(r"(?m)^(\w+)=\?\?\?$", lambda gap: f"{gap[1]}={(USUAL | values)[gap[1]]}", outcome.out))
    desk.check()
    return outcome.out


def with_state(shape, nodes):
    signature = f"(float[1,4] cache, float[{shape}] x) => (float[1,4] cache_out, float[{shape}] y)"
    return parse_model(f"g {signature} {{ {nodes} \n cache_out = Neg(cache) }}")


@pytest.fixture
def recordings(desk):
    write_clips(desk.folder / "set", labels=["noisy"], each=5, length=4000)
    shutil.copytree("set/noisy", "set/clean")
    return "set/noisy"


@pytest.mark.parametrize(
    ("shape", "expected", "length"),
    [
        ("12,10,1", "Coefficients=10", 2160),
        ("1,40,25", "Bands=40", 4240),
        ("T,80", "Bands=80", 0),
        ("1,257,17", "FftLength=512", 2960),
        ("1,3000", "SampleRate=???", 0),
    ],
)
def test_features_that_the_labels_do_not_bear_out_are_left_as_gaps(desk, shape, expected, length):
    write_clips(desk.folder / "words", each=5, length=4000)
    desk.save(mean_model(shape))
    assert expected in filled(desk, "words", Length=length, SampleRate=16000)


@pytest.mark.parametrize("sign", [1, -1])
def test_labels_settle_the_keys_that_they_can_and_show_their_own_order(desk, sign):
    for label, level in {"loud": 0.5, "soft": 0.0005}.items():
        (desk.folder / "words" / label).mkdir(parents=True)
        for index in range(20):
            soundfile.write(
                f"words/{label}/{index}.wav", np.random.default_rng(index).uniform(-level, level, 4000), 16000
            )
    nodes = "mean = ReduceMean<axes=[1,2], keepdims=1>(x) \n flat = Flatten(mean) \n y = Gemm(flat, w, b)"
    weights = {"w": sign * np.float32([[1, -1]]), "b": sign * np.float32([20, -20])}
    desk.save(parse_model(f"g (float[N,25,40] x) => (float[N,2] y) {{ {nodes} }}", **weights))
    outcome = desk.quantini("init", "model.onnx", "words")
    assert "gets 8 of 8" in outcome.out
    # Both conventions that work in decibels get every label right, so the data cannot tell which it is.
    assert all(line in outcome.out for line in ("Hop=160", "these score alike: librosa, torchaudio", "Convention=???"))
    assert ("; /loud 1\n; /soft 0\nLabelsMapping=???" in outcome.out) == (sign == -1)


@pytest.mark.parametrize(
    ("shape", "nodes", "steps"),
    [
        ("1,1,257", "y = Sigmoid(x)", "STFT Magnitude ApplyMask InverseSTFT"),
        ("1,257,1,2", "y = Neg(x)", "STFT InverseSTFT"),
        ("1,2,1,161", "y = Sigmoid(x)", "STFT ApplyMask InverseSTFT"),
        ("1,514", "y = Neg(x)", "STFT InverseSTFT"),
        ("1,1,257", "y = Exp(x)", "STFT Magnitude"),
        ("1,1,40", "y = Neg(x)", "MelSpectrogram Log"),
    ],
)
def test_a_frame_of_a_usual_size_is_never_fed_raw_samples(desk, recordings, shape, nodes, steps):
    desk.save(with_state(shape, nodes))
    recipe = filled(desk, recordings)
    assert " ".join(re.findall(r"Type=(\w+)Transformation", recipe)) == steps
    assert "State=cache=cache_out" in recipe
    assert (f"Reference={desk.folder}/set/clean" in recipe) == ("InverseSTFT" in steps)


def test_several_frames_at_a_time_get_their_axis(desk, recordings):
    desk.save(with_state("1,40,3", "y = Neg(x)"))
    assert "FrameAxis=2" in filled(desk, recordings, FrameLength=3)


def test_an_autoencoder_gets_stacked_frames_and_its_target(desk):
    write_clips(desk.folder / "fans", labels=["normal", "broken"], each=5, length=4000)
    desk.save(parse_model("g (float[N,640] x) => (float[N,640] y) { y = Neg(x) }"))
    outcome = desk.quantini("init", "model.onnx", "fans")
    values = USUAL | {"Positive": "broken"}
    desk.write(re.sub(r"(?m)^(\w+)=\?\?\?$", lambda gap: f"{gap[1]}={values[gap[1]]}", outcome.out))
    assert outcome.status == 2
    assert desk.check().targets[0].target.TYPE == "TargetReconstruction"


def test_a_waveform_model_with_state_gets_its_pairs_by_name(desk, recordings):
    inputs, outputs = "float[1,T] x, float[1,4] h, float[1,4] c, int64 sr", "float[1,T] y, float[1,4] cn, float[1,4] hn"
    desk.save(parse_model(f"g ({inputs}) => ({outputs}) {{ y = Neg(x) \n hn = Neg(h) \n cn = Neg(c) }}"))
    recipe = filled(desk, recordings)
    assert all(line in recipe for line in ("State=h=hn c=cn", "Constants=sr=16000", "FrameLength=???"))


def test_state_that_neither_size_nor_name_pairs_is_a_gap(desk, recordings):
    inputs, outputs = "float[1,T] x, float[1,4] a, float[1,4] b", "float[1,T] y, float[1,4] p, float[1,4] q"
    desk.save(parse_model(f"g ({inputs}) => ({outputs}) {{ y = Neg(x) \n p = Neg(b) \n q = Neg(a) }}"))
    outcome = desk.quantini("init", "model.onnx", recordings)
    assert outcome.status == 2 and "State=a=??? b=???" in outcome.out


SPEAKERS = ["ann", "bo", "cy", "di", "ed", "flo"]


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("{speaker}_nohash_{take}.wav", SPEAKERS),
        ("{take:02}_{speaker}.flac", SPEAKERS),
        ("{label}_{speaker}_{take}.wav", SPEAKERS),
        ("{number}-17-{take:04}.flac", ["84", "174", "251", "422", "652", "777"]),
        ("{label}_{index}.wav", None),
        ("clip_{take}_{index}.wav", None),
    ],
)
def test_speakers_are_told_from_counters_and_labels(name, groups):
    numbers = dict(zip(SPEAKERS, (84, 174, 251, 422, 652, 777), strict=True))
    cases = [(label, speaker, take) for label in "uvwxyz" for speaker in SPEAKERS for take in range(6)]
    files = [
        (label, name.format(label=label, speaker=speaker, take=take, number=numbers[speaker], index=index % 36))
        for index, (label, speaker, take) in enumerate(cases)
    ]
    pattern = group_pattern(files)
    assert (list(dict.fromkeys(re.search(pattern, file)[1] for _, file in files)) if pattern else None) == groups


def test_the_proposed_groups_keep_a_speaker_in_one_set(desk):
    for label in ("down", "go", "up"):
        (desk.folder / "words" / label).mkdir(parents=True)
        for index, speaker in enumerate(SPEAKERS * 2):
            shutil.copy("clips/go/0.wav", f"words/{label}/{index}_{speaker}.wav")
    desk.write(desk.quantini("init", "model.onnx", "words").out)
    stimuli = desk.check().stimuli
    calibrating, scored = (
        {item.entry.group for item in each} for each in (stimuli.calibration_items(), stimuli.scoring_items())
    )
    assert calibrating.isdisjoint(scored) and calibrating | scored == set(SPEAKERS)
