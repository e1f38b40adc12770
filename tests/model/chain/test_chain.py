"""Recipes with steps between their cells, against the loops that a user would write."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

from pipeline.engine.tasks.samples import FloatModel
from pipeline.model.chain.running import chain_samples
from pipeline.runtime.session import CPU
from tests.recipes import desk_fixture, parse_model  # noqa: F401

RNG = np.random.default_rng(0)
HEAD = """
[database]
Type=DIR_Database
DataPath=noisy
RandomPartitioning=0
Learn=0
Validation=0.5

[spectrum]
Input=sp
Type=STFTTransformation
FftLength=16
Hop=8
Window=Rectangular
Center=0
"""
TWO_STAGES = f"""{HEAD}
[level]
Input=spectrum
Type=MagnitudeTransformation

[mask]
Input=level
Type=ONNX
File=mask.onnx
State=h=hn
InitialState=h=0.5

[masked]
Input=spectrum,mask
Type=ApplyMaskTransformation

[blocks]
Input=masked
Type=InverseFFTTransformation

[wave]
Input=blocks
Type=ONNX
File=wave.onnx
State=h=hn

[speech]
Input=wave
Type=OverlapAddTransformation

[speech.Target]
Type=TargetSignal
Reference=clean
"""


def recurrent(size, activation):
    """Every such model has the same tensor names."""
    signature = f"(float[1,{size}] x, float[1,{size}] h) => (float[1,{size}] y, float[1,{size}] hn)"
    nodes = f"a = MatMul(x, w) \n b = Mul(h, keep) \n hn = Add(a, b) \n y = {activation}(hn)"
    weights = (np.eye(size) + 0.1 * RNG.normal(size=(size, size))).astype("f") / 2
    return parse_model(f"g {signature} {{ {nodes} }}", w=weights, keep=np.float32(0.3))


def looped(path, frames, start=0.0):
    session, rows = onnxruntime.InferenceSession(path), []
    state = np.full((1, frames.shape[1]), start, "f")
    for frame in frames.astype("f"):
        output, state = session.run(["y", "hn"], {"x": frame[None], "h": state})
        rows.append(output[0])
    return np.array(rows)


def by_hand(noisy, mask="mask.onnx", wave="wave.onnx"):
    """The enhanced waveform, and what the second model was fed."""
    spectra = np.fft.rfft(sliding_window_view(noisy, 16)[::8])
    blocks, total = np.fft.irfft(spectra * looped(mask, abs(spectra), 0.5)), np.zeros(len(noisy))
    for index, block in enumerate(looped(wave, blocks)):
        total[8 * index : 8 * index + 16] += block
    return total, blocks


def in_float(checked, index=0):
    stimuli, model = checked.stimuli, FloatModel(None, checked.network, checked.stream, CPU)
    item = stimuli.scoring_items()[index]
    feeds = checked.feeds(stimuli.load(item, stimuli.scoring_split))
    return soundfile.read(item.path)[0], checked.stream.runner(model).run([feeds])[0]


@pytest.fixture
def studio(desk):
    for kind in ("noisy", "clean"):
        (desk.folder / kind).mkdir()
    for index in range(4):
        clean = 0.3 * np.sin(np.arange(400 + 83 * index) * (0.3 + index / 9))
        soundfile.write(f"clean/{index}.wav", clean, 8000)
        soundfile.write(f"noisy/{index}.wav", clean + RNG.normal(0, 0.05, len(clean)), 8000)
    desk.save(recurrent(9, "Sigmoid"), "mask.onnx")
    desk.save(recurrent(16, "Tanh"), "wave.onnx")
    desk.write(TWO_STAGES)
    return desk


def test_two_stages_compute_what_a_loop_by_hand_does(studio):
    noisy, results = in_float(studio.check())
    assert list(results) == ["speech"]
    np.testing.assert_allclose(results["speech"][0, 0], by_hand(noisy)[0], atol=1e-5)


def test_the_second_stage_is_calibrated_on_what_the_first_gives_it(studio):
    class Recordings(list):
        name = group = str

    checked = studio.check()
    noisy = soundfile.read("noisy/0.wav", dtype="float32")[0]
    model = FloatModel(None, checked.network, checked.stream, CPU)
    samples = chain_samples(checked.stream, Recordings([checked.feeds([noisy[None, None]])]), model)
    blocks = by_hand(noisy)[1]
    frames = [int(samples.name(index).rpartition(" ")[2]) for index in range(len(samples))]
    np.testing.assert_allclose(
        [samples[index]["wave/x"][0] for index in range(len(samples))], blocks[frames], atol=1e-5
    )
    assert np.all(samples[frames.index(0)]["h"] == 0.5)


def test_each_cell_is_exported_under_its_own_names_and_scored_at_the_end_of_the_chain(studio):
    studio.append("MaxSiSdrDrop=0.5\n[quantization]\nActivations=Static")
    outcome = studio.quantini("run", "r.ini", "--out", "out", "--jobs", "1")
    assert outcome.status == 0, outcome.err
    export = json.loads(Path("out/metrics.json").read_text())["exports"]["onnx"]
    files = [f"out/onnx/{cell}/model.onnx" for cell in ("mask", "wave")]
    pairs = [[soundfile.read(f"{kind}/{index}.wav")[0] for kind in ("noisy", "clean")] for index in (2, 3)]
    error = np.concatenate([by_hand(noisy, *files)[0] - clean for noisy, clean in pairs])
    snr = 10 * np.log10(sum((clean**2).sum() for _, clean in pairs) / (error**2).sum())
    assert export["targets"]["speech.Target"]["export"]["snr_db"] == pytest.approx(snr, abs=0.02)
    assert 20 < export["outputs"]["speech"]["sqnr_db"] < 80
    assert export["bytes"] == sum(Path(file).stat().st_size for file in files)

    played = dict(
        re.findall(r'<figcaption>(\w+)</figcaption><audio[^>]*base64,([^"]+)', Path("out/report.html").read_text())
    )
    assert list(played) == ["input", "float", "onnx", "reference"]
    assert np.corrcoef(soundfile.read(io.BytesIO(base64.b64decode(played["input"])))[0], pairs[1][0])[0, 1] > 0.999
    again = studio.quantini("export", "out", "--out", "again")
    assert again.status == 0, again.err
    assert Path("again/onnx/wave/model.onnx").read_bytes() == Path(files[1]).read_bytes()


def test_a_private_runs_report_plays_nothing(studio):
    outcome = studio.quantini("run", "r.ini", "--out", "out", "--set", "database.Private=1", "--jobs", "1")
    assert outcome.status == 0, outcome.err
    assert "audio/wav" not in Path("out/report.html").read_text() + Path("out/metrics.json").read_text()


def test_streaming_cells_read_each_other_or_run_side_by_side(studio):
    cell = "\n[{}]\nInput={}\nType=ONNX\nFile=wave.onnx\nState=h=hn\n"
    cells = cell.format("first", "sp") + cell.format("second", "first") + cell.format("beside", "sp") + "Hop=8"
    studio.write(HEAD.partition("[spectrum]")[0] + cells)
    noisy, results = in_float(studio.check())
    chained, beside = (next(each for each in results.values() if len(each) == count) for count in (36, 70))
    frames = sliding_window_view(np.pad(noisy, (0, 16)), 16)
    first = looped("wave.onnx", frames[::16][:36])
    first.flat[len(noisy) :] = 0  # The first cell's waveform ends where the recording does.
    np.testing.assert_allclose(chained[:, 0], looped("wave.onnx", first), atol=1e-5)
    np.testing.assert_allclose(beside[:, 0], looped("wave.onnx", frames[::8][:70]), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "keys", "steps"),
    [
        ("1,9,1,2", "StackedFrames=1", ""),
        ("1,2,1,9", "StackedFrames=1", ""),
        ("1,18", "StackedFrames=1", "ComplexLayout=Interleaved"),
        ("1,2,4,9", "FrameAxis=2\nHop=4", ""),
        ("1,9,T,2", "", ""),
        ("1,2,T,9", "", "TimeAxis=Rows"),
    ],
)
def test_a_spectrum_passes_through_a_model_of_any_usual_layout(studio, shape, keys, steps):
    studio.save(parse_model(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"))
    cell = f"[net]\nInput=spectrum\nType=ONNX\nFile=model.onnx\n{keys}\n"
    studio.write(f"{HEAD.replace('Center=0', 'Causal=1')}{steps}\n{cell}[y]\nInput=net\nType=InverseSTFTTransformation")
    noisy, results = in_float(studio.check())
    np.testing.assert_allclose(results["[y]"][0, 0], -noisy, atol=1e-5)


def test_a_classifier_reads_a_streaming_denoisers_whole_output(studio):
    studio.save(parse_model("g (float[1,1,64] s) => (float[1,1] m) { m = ReduceMean<axes=[2], keepdims=0>(s) }"))
    studio.append("[cut]\nInput=speech\nType=FixLengthTransformation\nLength=64\nAlign=Start")
    studio.append("[mean]\nInput=cut\nType=ONNX\nFile=model.onnx\n[m.Target]\nType=TargetScalar")
    noisy, results = in_float(studio.check())
    assert results["m"].item() == pytest.approx(by_hand(noisy)[0][:64].mean(), abs=1e-6)
    assert studio.quantini("run", "r.ini", "--jobs", "1").status == 0


def test_a_step_reads_the_database_and_a_tensor_of_its_own_name(studio):
    studio.edit("Input=sp", "Input=database")
    studio.edit("[speech]\nInput=wave", "[y]\nInput=wave,y")
    studio.edit("[speech.Target]", "[y.Target]")
    noisy, results = in_float(studio.check())
    np.testing.assert_allclose(results["[y]"][0, 0], by_hand(noisy)[0], atol=1e-5)


def test_every_precision_and_a_verification_work_stage_by_stage(studio):
    exports = (f"[export.{name}]\nType=ONNX\nPrecision={name}" for name in ("Int8", "Float16", "Float32"))
    studio.append("\n".join([*exports, "[wave,a.Target]", "Type=TargetSignal"]))
    studio.append("[verify.own]\nExport=Float32\nRuntimes=onnxruntime")
    outcome = studio.quantini("run", "r.ini", "--out", "out", "--jobs", "1")
    assert outcome.status == 0, outcome.err + outcome.out
    exports = json.loads(Path("out/metrics.json").read_text())["exports"]
    sqnr = [exports[name]["outputs"]["speech"]["sqnr_db"] for name in ("Int8", "Float16", "Float32")]
    assert 20 < sqnr[0] < sqnr[1] < sqnr[2]
    assert all("wave,a.Target" in each["targets"] for each in exports.values())


def test_a_stages_name_must_do_for_a_folder(studio):
    studio.edit("[wave]", "[in/out]")
    studio.edit("Input=wave", "Input=in/out")
    assert "cannot give its name to a folder" in studio.problem().message


def test_the_initial_state_comes_from_a_file_too(studio):
    np.savez("start.npz", h=np.full(9, 0.5))
    studio.edit("InitialState=h=0.5", "InitialStateFile=start.npz")
    noisy, results = in_float(studio.check())
    np.testing.assert_allclose(results["speech"][0, 0], by_hand(noisy)[0], atol=1e-5)
    np.savez("start.npz", h=np.zeros(8))
    assert "h is 8 in start.npz" in studio.problem().message
    np.savez("start.npz", x=np.zeros(9))
    assert "x is not a state input" in studio.problem().message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "FftLength=16",
            "FftLength=32",
            "gives frames of 17x1, as values x channels, but the model's input x takes 1x9",
        ),
        ("Input=level", "Input=spectrum", "gives frames of 9x2"),
        ("Input=spectrum,mask", "Input=mask", "this step takes 2, but Input gives 1"),
        ("Input=spectrum,mask", "Input=mask,spectrum", "write Input=SIGNAL,MASK"),
        ("Input=spectrum,mask", "Input=spectrum,mask,a", "only a model's outputs can be read here"),
        ("Input=masked", "Input=mask", "takes a complex spectrum"),
        ("Input=masked", "Input=speech", "in a cycle"),
        ("Input=spectrum,mask", "Input=spectrum mask", "put commas between them: spectrum,mask"),
        ("[speech.Target]", "[speach.Target]", "did you mean speech?"),
        (
            "[spectrum]\nInput=sp",
            "[sp.Transformation]\nType=MixChannelsTransformation\n[spectrum]\nInput=database",
            "goes on to",
        ),
        ("[speech.Target]", "[wave.Target]", "this tensor is no waveform"),
        ("Type=MagnitudeTransformation", "Type=Magnitude", "did you mean MagnitudeTransformation?"),
        ("Type=MagnitudeTransformation", "Type=MagnitudeTransformation\nApplyTo=TestOnly", "remove ApplyTo"),
        ("[level]", "[idle]\nInput=spectrum\nType=PhaseTransformation\n[level]", "nothing reads this step"),
        ("InitialState=h=0.5", "InitialState=h=1,2", "but 2 values are given"),
    ],
)
def test_check_names_what_does_not_fit(studio, old, new, words):
    studio.edit(old, new)
    outcome = studio.quantini("check", "r.ini")
    assert outcome.status == 2
    assert words in " ".join(outcome.err.split())


@pytest.mark.parametrize(("shape", "words"), [((500,), "holds 1x500, but speech is 1x649"), ((649, 2), "holds 2x649")])
def test_a_reference_of_another_length_or_channel_count_fails_in_check(studio, shape, words):
    soundfile.write("clean/3.wav", np.zeros(shape), 8000)
    assert words in studio.problem().message


@pytest.mark.parametrize(("name", "decibels"), [("gtcrn", 15.3), ("dtln", 14.6)])
def test_the_corpus_denoisers_reach_their_known_si_sdr_in_float(corpus, name, decibels):
    from pipeline.checks.recipe import check_recipe, load_recipe
    from pipeline.targets.signal import si_sdr
    from tests.conftest import ROOT

    recipe = load_recipe(ROOT / f"configs/corpus/{name}.ini", {"CORPUS": str(corpus)})
    checked = check_recipe(recipe, deep=lambda _: False)
    cleans = [
        soundfile.read(corpus / "noisy_speech/clean" / item.path.name)[0] for item in checked.stimuli.scoring_items()
    ]
    scores = [si_sdr(clean, in_float(checked, index)[1]["speech"]) for index, clean in enumerate(cleans)]
    assert np.mean(scores) == pytest.approx(decibels, abs=0.05)
