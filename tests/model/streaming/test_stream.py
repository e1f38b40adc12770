import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import parser

from pipeline.model.streaming.check import frame_outputs
from pipeline.model.streaming.frames import frame_samples
from pipeline.model.streaming.keys import StreamKeys
from pipeline.model.streaming.stream import Framing
from pipeline.recipe.spec import Spec
from pipeline.runtime.session import Session
from pipeline.support.errors import DataError, SizeError

INPUTS = {"x": Spec((None, 4)), "total": Spec((None, 1)), "gain": Spec(())}
OUTPUTS = {"y": Spec((None, 1)), "next": Spec((None, None))}
KEYS = {"state": ("total=next",), "constants": ("gain=2",)}


def running_sum(next_total="Identity(sum)"):
    return parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        summing (float[N, 4] x, float[N, 1] total, float gain) => (float[N, 1] y, float[N, M] next) {{
            part = ReduceSum(x)
            sum = Add(total, part)
            next = {next_total}
            y = Mul(sum, gain)
        }}""")


def stream_of(inputs=INPUTS, **keys):
    stream, errors = StreamKeys(**keys).stream(inputs, OUTPUTS)
    assert errors == []
    return stream


class Recordings(list):
    def name(self, index):
        return f"take{index}"


def ones(*frames):
    return Recordings({"x": np.ones((1, 4 * count), np.float32)} for count in frames)


@given(st.integers(1, 40), st.integers(1, 8), st.integers(1, 8), st.integers(0, 8), st.sampled_from([1, 2, -1]))
def test_frames_are_windows_of_the_padded_recording(steps, length, hop, context, axis):
    recording = np.moveaxis(np.arange(1, 2 * steps + 1).reshape(1, 2, steps), -1, axis)
    framing = Framing(length, hop, context, axis)
    padded = np.pad(np.moveaxis(recording, axis, -1), [(0, 0), (0, 0), (context, 16)])
    starts = [s for s in range(0, steps, hop) if s == 0 or s - hop + length < steps]

    assert framing.count(steps) == len(starts)
    for index, start in enumerate(starts):
        expected = np.moveaxis(padded[..., start : start + context + length], -1, axis)
        np.testing.assert_array_equal(framing.cut(recording, index), expected)


def test_state_is_carried_within_a_recording_and_reset_between_them():
    first, second = stream_of(**KEYS).runner(Session(running_sum())).run(ones(3, 2))
    assert {name: value.tolist() for name, value in first.items()} == {"y": [[[8]], [[16]], [[24]]]}
    assert second["y"].ravel().tolist() == [8, 16]


def test_stacked_frames_are_fed_a_row_at_a_time():
    stream = stream_of(**KEYS, stacked_frames=True)
    assert stream.data_inputs == {"x": Spec((1, None, 4))}
    (outputs,) = stream.runner(Session(running_sum())).run([{"x": np.ones((1, 2, 4), np.float32)}])
    assert outputs["y"].ravel().tolist() == [8, 16]


def test_constants_alone_do_not_cut_frames():
    stream, session = stream_of(constants=("gain=3", "total=1")), Session(running_sum())
    assert stream.runner(session).run(ones(1))[0]["y"].tolist() == [[15]]
    assert set(frame_samples(stream, ones(1), session)[0]) == set(INPUTS)


def test_an_empty_recording_is_refused():
    with pytest.raises(DataError, match="x has 0 steps"):
        stream_of(**KEYS).runner(Session(running_sum())).run(ones(0))


@pytest.mark.parametrize(("most", "jobs"), [(-1, 1), (30, 2), (1, 1)])
def test_calibration_frames_hold_the_state_that_float_had_reached(most, jobs):
    stream = stream_of(**KEYS, calibration_frames=most)
    samples = frame_samples(stream, ones(40, 1, 39, 40), Session(running_sum()), jobs=jobs)
    names = [samples.name(index) for index in range(len(samples))]

    assert len(set(names)) == (120 if most < 0 else most)
    for index, name in reversed(list(enumerate(names))):
        expected = {"x": [[1] * 4], "total": [[4 * int(name.split()[-1])]], "gain": 2}
        assert {key: value.tolist() for key, value in samples[index].items()} == expected
    if most != 1:
        assert {name[:5] for name in names[:4]} >= {"take0", "take2", "take3"}


def test_calibration_frames_do_not_stay_in_memory():
    class Forgetful:
        def run(self, samples):
            return [{"next": np.zeros((1, 1), np.float32)}]

    stream = stream_of(INPUTS | {"x": Spec((1, None))}, **KEYS, frame_length=4, context=50_000)
    tracemalloc.start()
    samples = frame_samples(stream, ones(*[10] * 10), Forgetful())
    read = sum(samples[index]["x"].nbytes for index in range(len(samples)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < read / 10


def test_pairs_may_be_typed_with_spaces_and_commas():
    inputs = INPUTS | {"lens:0": Spec((2,), "int64")}
    stream = stream_of(inputs, state=("total", "=", "next,"), constants=("gain=", "0.5,", "lens:0=3,", "4"))
    assert stream.state == {"total": "next"}
    assert {name: value.tolist() for name, value in stream.constants.items()} == {"gain": 0.5, "lens:0": [3, 4]}
    tight = stream_of(inputs, state=("total=next",), constants=("lens:0=3,4,gain=0.5",))
    assert {name: value.tolist() for name, value in tight.constants.items()} == {"gain": 0.5, "lens:0": [3, 4]}


@pytest.mark.parametrize(
    ("keys", "inputs", "key", "message"),
    [
        ({"state": ("next=total",)}, {}, "State", "write total=next"),
        ({"state": ("total=nxet",)}, {}, "State", "did you mean next?"),
        ({"state": ("total",)}, {}, "State", "write INPUT=OUTPUT"),
        ({"state": ("total=y",)}, {"total": Spec((1, 8))}, "State", "y (?x1 float32) cannot feed input total (1x8"),
        ({"state_shapes": ("total=1x2",)}, {}, "StateShapes", "the model declares ?x1"),
        ({"constants": ("gain=0.5",)}, {"gain": Spec((), "int64")}, "Constants", "int64, which cannot hold 0.5"),
        ({"constants": ("gain=1,2",)}, {}, "Constants", "2 values are given"),
        ({"constants": ("gain=loud",)}, {}, "Constants", "loud is not a number"),
        ({"frame_length": 4, "context": 1}, {}, "FrameLength", "frames of 5 steps, but input x (?x4) takes 4"),
        ({"state": (), "hop": 4}, {}, "FrameLength", "if total is not the data, list it in State"),
        ({"context": 4}, {}, "Context", "leaves nothing"),
        ({}, {"x": Spec((1, None))}, "FrameLength", "leaves the length of x open"),
        ({"frame_axis": 2}, {}, "FrameAxis", "has no axis 2"),
    ],
)
def test_faulty_keys_are_named_with_both_sizes(keys, inputs, key, message):
    _, (error,) = StreamKeys(**KEYS | keys).stream(INPUTS | inputs, OUTPUTS)
    assert error.key == key
    assert message in str(error)


def test_undeclared_state_sizes_are_proved_by_running_a_frame():
    assert frame_outputs(stream_of(**KEYS), running_sum(), ["part"])["part"] == Spec((1, 1))
    with pytest.raises(SizeError, match=r"next \(1x2 float32\) cannot feed input total \(1x1 float32\)"):
        frame_outputs(stream_of(**KEYS), running_sum("Concat<axis=1>(sum, total)"))
