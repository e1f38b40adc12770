"""Loading and assessing a written folder, with plans from the real quantizer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from pipeline.backends.base import Context
from pipeline.backends.c.lower import lower
from pipeline.backends.c.ports import reference_outputs
from pipeline.backends.c.sections import CExport
from pipeline.qgraph.qdq import to_qdq
from tests import denoiser
from tests.backends.c.building import call, export
from tests.backends.c.plans import FAST, network_of, plan_for, run

REFUSED_TRAPS = {"if_subgraph": "(If)"}
TRAPS = [
    *("concat_ranges", "conv1d_asym_dilated_groups", "convtranspose_groups", "dead_channel", "fixed_batch_reshape"),
    *("gemm_alpha_transb0", "gru_spectral_mask", "old_opset_initializer_inputs", "pad_constant_value"),
    *("shared_weight_bias", "tiny_weight_large_bias", "u8s8_saturation", "fp16_overflow", "mask_minus_1e9"),
]


def sqnr(expected, actual, name):
    signal, other = (np.stack([each[name] for each in results]).astype(np.float64) for results in (expected, actual))
    return 10 * np.log10(np.sum(signal**2) / max(np.sum((signal - other) ** 2), 1e-30))


def trap(corpus, name):
    arrays = np.load(corpus / "traps" / name / "samples.npz")
    samples = [{key: arrays[key][index : index + 1] for key in arrays} for index in range(16)]
    return network_of(onnx.load(corpus / "traps" / name / "model.onnx"), samples[0]), samples


@pytest.mark.parametrize("name", TRAPS)
def test_traps_lose_nothing_against_the_onnx_export(corpus, name):
    network, samples = trap(corpus, name)
    plan = plan_for(network, samples)

    program = lower(plan)

    exact = run(network.model, samples)
    ours = sqnr(exact, [reference_outputs(program, each) for each in samples], "y")
    assert ours > sqnr(exact, run(to_qdq(plan), samples), "y") - 0.5


@pytest.mark.parametrize(("name", "reason"), REFUSED_TRAPS.items())
def test_check_names_what_c_cannot_take_without_any_data(corpus, name, reason):
    errors = CExport().check(trap(corpus, name)[0], FAST, (), Context())

    assert any(reason in str(error) and "node " in str(error) for error in errors)


def carried(step, frames):
    """Each frame's full input and its outputs, with the state fed back from zero."""
    state = {
        "conv_state": np.zeros((1, 1, 2, denoiser.BANDS), "f"),
        "gru_state": np.zeros((1, 1, denoiser.HIDDEN), "f"),
    }
    inputs, outputs = [], []
    for frame in frames:
        inputs.append({"feat_erb": frame} | state)
        outputs += step(inputs[-1:])
        state = {name: outputs[-1][source] for name, source in denoiser.STATE.items()}
    return inputs, outputs


@pytest.fixture(scope="module")
def stream(tmp_path_factory, program):
    program("cc")
    model, frames = denoiser.denoiser(), np.split(denoiser.band_levels(48), 48, axis=2)
    samples, exact = carried(lambda feeds: run(model, feeds), frames)
    plan = plan_for(network_of(model, samples[0], state=denoiser.STATE), samples)
    folder = export(tmp_path_factory.mktemp("c"), plan)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", "cc -DQ_PORTABLE")  # It builds in a third of the time.
        runner = CExport().load(plan, folder, tmp_path_factory.mktemp("scratch"), ["e1", "emb", "no such tensor"])
    return plan, folder, runner, frames, samples, exact


def test_a_streaming_gru_in_c_is_as_good_as_in_onnx(stream):
    plan, _, runner, frames, _, exact = stream
    quantized = to_qdq(plan)

    ours, theirs = carried(runner.run, frames)[1], carried(lambda feeds: run(quantized, feeds), frames)[1]

    assert sqnr(exact, ours, "gains") > max(sqnr(exact, theirs, "gains") - 1, 25)


def test_the_program_carries_its_own_state_from_reset(stream, tmp_path):
    _, folder, runner, frames, _, _ = stream
    call("cc", "-std=c99", "-DQ_MODEL_RUN", *folder.glob("*.c"), "-o", tmp_path / "model_run")
    np.stack(frames).tofile(tmp_path / "in")

    call(tmp_path / "model_run", "--tensors", tmp_path / "in", tmp_path / "out")

    expected = np.concatenate([each["gains"] for each in carried(runner.run, frames)[1]])
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out", np.float32), expected.ravel())
    call(tmp_path / "model_run", "--check", folder / "test/input.f32", folder / "test/expected.f32")


def test_a_streaming_header_asks_for_frames(stream):
    header = (stream[1] / "model.h").read_text()
    assert "one frame of a recording at a time" in header
    assert "FrameLength, Hop, Context" in header


def test_probes_give_inner_tensors_in_onnx_layout_from_any_thread(stream):
    plan, _, runner, _, samples, _ = stream

    with ThreadPoolExecutor(3) as pool:
        ours = [each for (each,) in pool.map(lambda sample: runner.run([sample]), samples)]

    assert "no such tensor" not in ours[0]
    assert all(sqnr(run(to_qdq(plan), samples, [name]), ours, name) > 50 for name in ("e1", "emb"))
    assert all(0 < seconds < 10 for seconds in runner.time(samples[0], 3))


def test_assess_counts_bit_exact_samples_and_catches_one_that_is_not(stream):
    plan, folder, runner, _, samples, _ = stream

    class OffByOneBit:
        def run(self, batch):
            return [each | {"gains": np.nextafter(each["gains"], 2)} for each in runner.run(batch)]

    sound, broken = (CExport().assess(plan, folder, each, samples) for each in (runner, OffByOneBit()))

    assert (sound.failures, sound.facts["verified"], sound.facts["bit_exact_samples"]) == ((), True, 48)
    assert "not bit-exact" in broken.failures[0]
    assert not broken.facts["verified"]


def test_without_a_compiler_the_export_is_called_unverified(stream, tmp_path, monkeypatch):
    plan, folder, _, _, samples, _ = stream
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)

    runner = CExport().load(plan, folder, tmp_path)

    found = CExport().assess(plan, folder, runner, samples)
    assert runner is None
    assert "unverified" in found.notices[0]
    assert not found.facts["verified"]


def test_a_missed_limit_names_the_largest_contributors(stream):
    plan, folder, _, _, samples, _ = stream
    sizes = CExport().assess(plan, folder, None, samples).facts

    def failures(spare):
        section = CExport(max_ram=str(sizes["ram_bytes"] + spare), max_flash=str(sizes["flash_bytes"] + spare))
        return section.assess(plan, folder, None, samples).failures

    ram, flash = failures(-1)
    assert not failures(0)
    assert ram.startswith("MaxRam") and "stack" in ram
    assert "The largest layers are gru_sequence" in flash
    assert "IntegerIO" in ram
    assert "IntegerIO" not in failures(-sizes["ram"]["input"])[0]
