import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from pipeline.model.streaming.stream import Framing
from pipeline.targets.audio.multi_label import MultiLabel
from pipeline.targets.audio.scalar import Scalar
from tests.recipes import desk_fixture, parse_model  # noqa: F401
from tests.targets.helpers import Item, score, site

AUTOENCODER = """
[database]
Type=DIR_Database
DataPath=machines
RandomPartitioning=0
Learn=0
Validation=0

[sp.Transformation-frames]
Type=FrameTransformation
FrameLength=4
Hop=4

[net]
Input=sp
Type=ONNX
File=model.onnx
StackedFrames=1

[net.Target]
Type=TargetReconstruction
Positive=bad
FalseAlarmRate=25
"""


@pytest.fixture
def machines(desk):
    """The model halves its input, so a recording's error is a quarter of its level squared."""
    import soundfile

    for label, levels in {"good": (0.1, 0.2, 0.3, 0.6), "bad": (0.25, 0.5, 0.7, 0.8)}.items():
        (desk.folder / "machines" / label).mkdir(parents=True)
        for level in levels:
            soundfile.write(f"machines/{label}/{label}_{level}.wav", np.full(16, level), 8000, "FLOAT")
    desk.save(parse_model("g (float[1,4] x) => (float[1,4] y) { y = MatMul(x, w) }", w=np.eye(4, dtype="f") / 2))
    desk.write(AUTOENCODER)
    return desk


def test_reconstruction_errors_give_the_auc_and_the_alarms_at_floats_threshold(machines):
    outcome = machines.quantini("run", "r.ini", "--out", "out", "--jobs", "1")
    assert outcome.status == 0, outcome.err
    result = json.loads(Path("out/metrics.json").read_text())["exports"]["onnx"]["targets"]["net.Target"]
    assert result["threshold"] == pytest.approx((0.3**2 + 0.6**2) / 8)
    for side in (result["float"], result["export"]):
        assert (side["auc"], side["false_alarms"], side["detections"]) == (13 / 16, 25, 75)


def test_anomalies_must_be_named_where_labels_differ(machines):
    machines.edit("Positive=bad", "")
    assert "none is marked anomalous" in machines.problem().message
    assert machines.check({"net.Target.PositiveNames": "bad_*"})
    assert "no file has such a name" in machines.problem({"net.Target.PositiveNames": "anomaly_*"}).message


def test_an_output_of_another_size_rebuilds_nothing(machines):
    machines.save(parse_model("g (float[1,4] x) => (float[1,2] y) { y = MatMul(x, w) }", w=np.ones((4, 2), "f")))
    assert "cannot rebuild tensor x (1x4)" in machines.problem().message


def test_f1_counts_each_label_in_each_frame(tmp_path):
    (tmp_path / "a.txt").write_text("0 2 dog\n1 4 car\n")
    item, right = Item("a", path=Path("/clips/a.wav")), np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 0]])
    wrong = np.array([[1, 0, 1], [0, 1, 0], [0, 1, 0], [0, 0, 0]])  # 3 hits of 4 detections, with 5 to find.
    target = MultiLabel(annotations=tmp_path, labels=("dog", "car", "bell"), max_f1_drop=1)
    at = site((1, 3), framing=Framing(stacked=True), frame_seconds=1.0, items=[item])
    result, verdicts = score(target, at, [(item, right[:, None], wrong[:, None])])
    assert result["float"]["f1"] == 100
    figures = [result["export"][key] for key in ("precision", "recall", "f1", "macro_f1")]
    assert figures == pytest.approx([75, 60, 200 / 3, (200 / 3 + 80 + 0) / 3])
    assert not verdicts["MaxF1Drop"].met

    result, _ = score(MultiLabel(label_axis=1), site((1, 3, 4)), [(item, [right.T], [wrong.T])])
    assert (result["against"], result["export"]["f1"]) == ("float", pytest.approx(200 / 3))
    (error,) = MultiLabel(annotations=tmp_path, labels=("dog", "cat", "bell")).check(at)
    assert "no output stands for the annotated 'car'" in str(error)


EVENTS = """
[database]
Type=DIR_Database
DataPath=events
Learn=0
Validation=0

[sp]

[frames]
Input=sp
Type=FrameTransformation
FrameLength=7
Hop=1

[net]
Input=frames
Type=ONNX
File=model.onnx
StackedFrames=1

[net.Target]
Type=TargetMultiLabel
Annotations=times
Labels=on

[net.Target-detector]
Type=TargetDetector
Annotations=times
"""


@pytest.fixture
def events(desk):
    """The model passes on the middle sample of seven, so it is exactly right about the middle of its frame."""
    import soundfile

    for folder in ("events", "times"):
        (desk.folder / folder).mkdir()
    soundfile.write("events/a.wav", np.repeat([0, 0.9, 0], 16), 8000)
    Path("times/a.txt").write_text("0.002 0.004 on\n")
    desk.save(parse_model("g (float[1,7] x) => (float[1,1] y) { y = MatMul(x, w) }", w=np.eye(7, dtype="f")[:, 3:4]))
    desk.write(EVENTS)
    return desk


@pytest.mark.parametrize(
    "edits",
    [
        [],
        [("Hop=1", "Hop=1\nCausal=1")],
        [
            ("[frames]\nInput=sp\nType=FrameTransformation\nFrameLength=7\nHop=1", ""),
            ("Input=frames", "Input=sp"),
            ("StackedFrames=1", "FrameLength=7\nHop=1"),
        ],
    ],
    ids=["inside", "causal", "cut by the cell"],
)
def test_annotations_are_read_at_the_middle_of_each_frame(events, edits):
    for edit in edits:
        events.edit(*edit)
    outcome = events.quantini("run", "r.ini", "--out", "out", "--jobs", "1")
    assert outcome.status == 0, outcome.err
    results = json.loads(Path("out/metrics.json").read_text())["exports"]["onnx"]["targets"]
    assert (results["net.Target"]["float"]["f1"], results["net.Target-detector"]["float"]["accuracy"]) == (100, 100)


@pytest.mark.parametrize(
    ("step", "shifts"),
    [
        ("TrimSilenceTransformation", True),
        ("FixLengthTransformation\nLength=64\nAlign=Center", True),
        ("PadCropTransformation\nWidth=64\nHeight=1", True),
        ("FixLengthTransformation\nLength=48\nAlign=Center", False),
        ("FixLengthTransformation\nLength=64", False),
    ],
)
def test_annotations_are_refused_behind_a_step_that_moves_the_sound(events, step, shifts):
    events.edit("[sp]", f"[sp]\n[sp.Transformation-cut]\nType={step}")
    if shifts:
        assert all("[sp.Transformation-cut] moves the sound" in each.message for each in events.problems())
    else:
        assert events.check()


def test_a_model_of_several_frames_is_pointed_to_stacking(machines):
    machines.edit("FrameLength=4", "FrameLength=2")
    assert "StackFramesTransformation" in machines.problem().fix
    machines.edit("Input=sp", "Input=frames")
    machines.edit("[sp.Transformation-frames]", "[frames]\nInput=sp")
    assert "2 frames at once, add a StackFramesTransformation" in machines.problem().fix
    machines.edit(
        "[net]\nInput=frames", "[stack]\nInput=frames\nType=StackFramesTransformation\nFrames=2\n[net]\nInput=stack"
    )
    assert machines.check()


def test_one_vector_a_clip_is_held_to_any_event_in_it(tmp_path):
    (tmp_path / "a.txt").write_text("7 8 22\n")
    item = Item("a", path=Path("/clips/a.wav"))
    result, _ = score(MultiLabel(annotations=tmp_path, first_label=21), site((1, 2)), [(item, [[0, 1]], [[1, 1]])])
    assert (result["float"]["f1"], result["export"]["precision"]) == (100, 50)


TRUTH, BEFORE, AFTER = [1.5, 2.0, 4.0, 3.0], [1.4, 2.5, 3.9, 3.1], [1.0, 3.3, 3.9, 3.1]
RATED = [(Item(name, path=Path(f"/clips/{name}.wav")), [[a]], [[b]]) for name, a, b in zip("abcd", BEFORE, AFTER)]  # noqa: B905


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("filename,score\na.wav,1.5\nb.wav,2\nc.wav,4\nd.wav,3\n", "utf-8"),
        ("MOS;File name\r\n1,5;a\r\n2;b\r\n4;c\r\n3;d\r\n", "utf-16"),
        ("clips\\a.wav\t1.5\nb.wav\t2\n\nc.wav\t4\nd.wav\t3", "utf-8-sig"),
        (",file,system,mos\n0,a.wav,x,1.5\n1,b.wav,x,2\n2,c.wav,y,4\n3,d.wav,y,3\n", "utf-8"),
    ],
)
def test_scalar_figures_are_scipys_however_the_table_was_saved(tmp_path, text, encoding):
    (tmp_path / "mos.csv").write_bytes(text.encode(encoding))
    result, verdicts = score(Scalar(reference=tmp_path / "mos.csv", max_mean_error_rise=0.1), site((1, 1)), RATED)
    assert result["export"]["correlation"] == pytest.approx(stats.pearsonr(TRUTH, AFTER)[0])
    assert result["export"]["rank_correlation"] == pytest.approx(stats.spearmanr(TRUTH, AFTER)[0])
    assert (verdicts["MaxMeanErrorRise"].value, verdicts["MaxMeanErrorRise"].met) == (pytest.approx(0.3), False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("filename,score\nb.wav,2\n", "does not list a"),
        ("filename,score\na.wav,good\n", ":2: 'good' is not a number"),
        ("filename,score\na.wav,1,5\n", ":2 has 3 columns"),
        ("filename,score\na.wav,1\na.wav,2\n", "a second value"),
        ("filename,sig,bak\na.wav,1,2\n", "set Column to one of sig, bak"),
    ],
)
def test_a_table_that_leaves_a_value_in_doubt_is_refused(tmp_path, text, words):
    (tmp_path / "mos.csv").write_text(text)
    (error,) = Scalar(reference=tmp_path / "mos.csv").check(site((1, 1), items=[RATED[0][0]]))
    assert words in f"{error.problems[0].message} {error.problems[0].fix}"


def test_a_scalar_is_held_to_float_without_a_table_and_needs_an_index_among_several():
    result, _ = score(Scalar(), site((1, 1)), RATED)
    assert (result["export"]["max_error"], result["export"]["bias"]) == pytest.approx((0.8, 0.1))
    assert [error.key for error in Scalar().check(site((1, 3)))] == ["Index"]


def test_the_terminal_gives_false_accepts_with_their_interval(desk):
    desk.save(parse_model("g (float[1,4] x) => (float[1,1] y) { y = MatMul(x, w) }", w=np.full((4, 1), 0.01, "f")))
    head = "[database]\nType=DIR_Database\nDataPath=clips\nLearn=0\nValidation=0.5\n"
    desk.write(f"{head}[net]\nInput=sp\nType=ONNX\nFile=model.onnx\nHop=4\n[y.Target]\nType=TargetKeyword\nPositive=go")
    hours = 6 * 16 / 16000 / 3600
    assert f"0.0 to {stats.chi2.ppf(0.975, 2) / 2 / hours:,.1f} /h" in desk.quantini("run", "r.ini").out
