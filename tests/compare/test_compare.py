import csv
import json
import math
from dataclasses import replace

import numpy as np
import onnx
import pytest
import soundfile

from pipeline.cli.main import invoke
from pipeline.compare.comparison import Thresholds, compare
from pipeline.compare.noise import Paired, latency_ratio, share_margin
from pipeline.report.sweep import write_sweep
from pipeline.runtime.latency import Latency
from pipeline.support.errors import DataError
from pipeline.sweep.rows import Measurement, Row, Status, SweepResult
from tests import denoiser
from tests.engine.project import write_tone
from tests.engine.test_streaming import DENOISER
from tests.report.html.pages import Page


@pytest.fixture
def tables(tmp_path):
    def run(before, after, **limits):
        (tmp_path / "a.csv").write_text(before)
        (tmp_path / "b.csv").write_text(after)
        return compare(tmp_path / "a.csv", tmp_path / "b.csv", Thresholds(**limits))

    return run


def family(slower=lambda n: 1, f1=lambda n: 0.8, seed=0, count=90):
    """Models whose timings carry 5% of noise."""
    noise = np.random.default_rng(seed).lognormal(0, 0.05, count)
    rows = [f"<i>m{n},{(n + 1) * slower(n) * noise[n]},{f1(n)},{1000 * (n + 1)}" for n in range(count)]
    return "\n".join(["model,latency_ms,f1,size_bytes", *rows])


def test_better_scores_and_slower_small_models_are_both_found(tables, tmp_path):
    before = family(f1=lambda n: 0 if n % 10 == 0 else 0.8)
    found = tables(before, family(lambda n: 1.4 if n < 30 else 0.9, lambda n: 0.82, seed=1))
    groups = {group.name: group for group in found.groups}

    assert [each.split(":")[0] for each in found.regressions] == ["small models"]
    for name, truth in (("small", 1.4), ("medium", 0.9), ("large", 0.9)):
        assert groups[name].models == 30
        assert groups[name].latency.estimate.value == pytest.approx(truth, rel=0.04)
    assert groups["all"].scores["f1"].estimate.value == pytest.approx(10)
    assert found.from_zero == [f"<i>m{n}" for n in range(0, 90, 10)] and not found.to_zero

    assert invoke(["compare", str(tmp_path / "a.csv"), str(tmp_path / "b.csv"), "--out", str(tmp_path / "out")]) == 1
    page = Page((tmp_path / "out" / "comparison.html").read_text())
    assert "<i>m0" in page.text and not page.tags["i"]
    assert page.tags["rect"] == 2 * (4 + 4 + 30 + 90)  # F1 and latency by class, then model by model.


@pytest.mark.parametrize("seed", range(1, 4))
def test_noise_alone_is_no_regression(tables, seed):
    assert tables(family(), family(seed=seed)).passed


def test_the_latency_interval_covers_the_truth_about_as_often_as_it_says():
    random, covered = np.random.default_rng(0), 0
    for _ in range(40):
        pairs = [[Latency(t, t, t, 1, "", "") for t in random.lognormal([0, math.log(1.2)], 0.1)] for _ in range(30)]
        ratio = latency_ratio(pairs)
        covered += ratio.low < 1.2 < ratio.high
        assert ratio.high / ratio.low < 1.2
    assert covered >= 35


def test_a_machine_that_was_itself_slower_is_not_blamed_on_the_model():
    before, after = Latency(1, 1, 1, 50, "ort", "cpu", 1, 0.01), Latency(1.5, 1.5, 1.5, 50, "ort", "cpu", 1, 0.015)
    luck = math.exp(-1.96 * math.hypot(0.05, 0.05))
    assert latency_ratio([(before, after)]).low == pytest.approx(luck)
    assert latency_ratio([(before, replace(after, yardstick_ms=0.01))]).low == pytest.approx(1.5 * luck)
    assert latency_ratio([(before, replace(after, cpu="another"))]).low == pytest.approx(1.5 * luck)


def test_scores_on_the_same_samples_have_a_tighter_margin():
    before, after = Measurement(samples=1000, flips=1), Measurement(samples=1000, flips=24)
    assert share_margin(Paired(before, after, same_basis=True), (90, 88)) == pytest.approx(1.96 * 0.5)
    assert share_margin(Paired(before, after, same_basis=False), (90, 88)) == pytest.approx(2.74, abs=0.01)


@pytest.mark.parametrize(
    ("after", "limits", "regression"),
    [
        ("m,10,90,", {}, ""),
        ("m,11,89,", {}, ""),
        ("m,11.5,90,", {}, "latency rose to 1.15x"),
        ("m,11.5,90,", {"slowdown": 20}, ""),
        ("m,10,88,", {}, "accuracy fell by 2.00 points"),
        ("m,10,88,", {"accuracy_drop": 2}, ""),
        ("m,10,88,100", {}, ""),
        ("m,10,88,10000", {}, "accuracy fell"),
        ("m,10,0,", {"accuracy_drop": math.inf}, "fell to zero"),
        ("m,crashed,,", {}, "it ran before"),
    ],
)
def test_a_regression_passes_both_the_limit_and_the_noise(tables, after, limits, regression):
    header = "model,latency_ms,accuracy %,samples\n"
    found = tables(f"{header}m,10,90,{after.rpartition(',')[2]}", header + after, **limits)
    assert [regression in each for each in found.regressions] == [True] * bool(regression)


@pytest.mark.parametrize(
    ("header", "before", "after", "limits", "regression"),
    [
        ("ROC AUC", "0.95", "0.92", {}, "AUC fell by 3.00 points"),
        ("SI-SDR (dB)", "1", "-2", {}, "SI-SDR fell by 3.00 dB"),
        ("miss rate %,samples", "2,1000", "6,1000", {}, "miss rate rose by 4.00 points"),
        ("miss rate %,samples", "2,50", "6,50", {}, ""),
        ("miss rate %,samples", "6,1000", "0,1000", {}, ""),
        ("false accepts per hour,hours", "1,100", "2,100", {}, "false accepts rose by 1.00 an hour"),
        ("false accepts per hour,hours", "1,100", "2,100", {"false_accept_rise": 1}, ""),
        ("false accepts per hour,hours", "1,5", "2,5", {}, ""),
        ("FA/h", "2", "0", {}, ""),
    ],
)
def test_scores_of_detectors_keywords_and_signals_are_judged_in_their_own_direction(
    tables, header, before, after, limits, regression
):
    found = tables(*(f"model,{header}\nm,{row}" for row in (before, after)), **limits)
    assert [regression in each for each in found.regressions] == [True] * bool(regression)


def test_a_run_gives_its_row_the_figures_of_every_kind_of_target(tmp_path):
    for folder in "noisy", "clean", "annotations":
        (tmp_path / folder).mkdir()
    for index in range(4):
        for folder, samples in zip(("noisy", "clean"), denoiser.noisy_tones(1280, index), strict=True):
            soundfile.write(tmp_path / folder / f"{index}.wav", samples, 16000)
        (tmp_path / f"annotations/{index}.txt").write_text("0.02 0.05")
    onnx.save(denoiser.waveform_denoiser(), tmp_path / "denoiser.onnx")
    timelines = (
        f"[gains.Target-{each}]\nType=Target{each}\nIndex=3\nAnnotations=annotations\n"
        for each in ("Detector", "Keyword")
    )
    (tmp_path / "r.ini").write_text(DENOISER.partition("[export.half]")[0] + "".join(timelines))
    arguments = ["sweep", str(tmp_path / "r.ini"), "--vary", "quantization.Effort=Fast", "--out", str(tmp_path / "s")]

    assert invoke(arguments) == 0

    with (tmp_path / "s/results.csv").open() as stream:
        (row,) = csv.DictReader(stream)
    targets = json.loads((tmp_path / "s" / row["folder"] / "metrics.json").read_text())["exports"]["int8"]["targets"]
    signal, detector, keyword = (each["export"] for each in targets.values())
    expected = {
        "int8.si_sdr_db": signal["si_sdr_db"],
        "int8 [gains.Target-Detector].auc_percent": 100 * detector["auc"],
        "int8 [gains.Target-Keyword].miss_rate_percent": keyword["miss_rate"],
        "int8 [gains.Target-Keyword].false_accepts_per_hour": keyword["false_accepts_per_hour"],
    }
    assert {column: float(row[column]) for column in expected} == pytest.approx(expected, rel=1e-5)
    found = compare(tmp_path / "s", tmp_path / "s/results.csv", Thresholds())
    assert found.passed
    assert {"si_sdr_db", "auc", "miss_rate", "false_accepts_per_hour"} <= found.groups[0].scores.keys()


def test_a_column_of_numbers_that_is_not_judged_is_named(tables, caplog):
    assert tables("model,ms,wer,batch\na,1,3,1\nb,1,4,2", "model,ms,wer,batch\na,1,40,1\nb,1,4,2").passed
    assert ["'wer' differs" in message for message in caplog.messages] == [True]


def test_one_model_of_many_is_caught_when_it_is_far_slower(tables):
    found = tables(family(), family(lambda n: 3 if n == 50 else 1, seed=1))
    assert [each.split(":")[0] for each in found.regressions] == ["<i>m50"]


def test_rows_match_by_model_and_device_despite_order_paths_versions_and_notes(tables):
    found = tables(
        "sdk,notes,Model,device,ms\n1.61,ok,v1/a.dlc,cpu,1\n1.61,,v1/a.dlc,dsp,2\n1.61,,v1/gone.dlc,cpu,3",
        "network,device,ms,sdk,notes\nnew,cpu,9,1.64,\na,dsp,4,1.64,again\na,cpu,3,1.64,",
    )
    ratios = {each.name: each.latency.estimate.value for each in found.models}
    assert ratios == pytest.approx({"v1/a.dlc, cpu": 3, "v1/a.dlc, dsp": 2})
    assert (found.only_before, found.only_after) == (["v1/gone.dlc, cpu"], ["new, cpu"])
    assert found.changes == ["sdk was 1.61 and is 1.64"]


def test_repeated_rows_give_their_median(tables):
    found = tables("model,ms\na,1\na,2\na,90", "model,ms\na,4")
    assert found.models[0].latency.estimate.value == pytest.approx(2)


@pytest.mark.parametrize(
    ("after", "message"),
    [("model,ms\nc,1\nd,1", "nothing matches"), ("model,f1\na,1\nb,1", "no figure in common"), ("model,ms", "nothing")],
)
def test_sides_with_nothing_in_common_never_pass(tables, after, message):
    with pytest.raises(DataError, match=message):
        tables("model,ms\na,1\nb,2", after)


def write_rows(folder, *rows):
    exports = {"onnx": Measurement(sqnr_db=30)}
    made = [
        Row(values, status, "why", exports=exports if status.finished else {}, basis="x") for values, status in rows
    ]
    write_sweep(SweepResult("r.ini", tuple(rows[0][0]), tuple(made)), folder)
    return folder


def test_sweeps_match_by_their_varied_values(tmp_path):
    passed, crashed = Status.PASSED, Status.CRASHED
    old = write_rows(
        tmp_path / "a", *(({"M": m, "V": "1"}, s) for m, s in zip("abc", (passed, crashed, passed), strict=True))
    )
    new = write_rows(
        tmp_path / "b", *(({"V": "2", "M": m}, s) for m, s in zip("cba", (crashed, passed, passed), strict=True))
    )
    found = compare(old, new, Thresholds())

    assert ([each.name for each in found.models], found.mended, found.broken) == (["a"], ["b"], ["c: crashed: why"])
    assert found.changes == ["V was 1 and is 2"] and not found.passed
    wider = write_rows(tmp_path / "c", *(({"M": "a", "W": w}, passed) for w in "12"))
    with pytest.raises(DataError, match="varies W"):
        compare(old, wider, Thresholds())


def test_results_of_a_newer_format_are_refused(tmp_path):
    (tmp_path / "results.json").write_text('{"format": 2, "jobs": []}')
    with pytest.raises(DataError, match="has format 2"):
        compare(tmp_path, tmp_path, Thresholds())


def test_two_runs_are_told_apart_by_recipe_data_and_accuracy(project, capsys):
    project.run(out=project.root / "a")
    write_tone(project.test_files[0], 2500, seed=99)
    project.run({"quantization.Profile": "Int4Weights"}, out=project.root / "b")

    assert invoke(["compare", str(project.root / "a"), str(project.root / "a")]) == 0
    assert "What changed" not in capsys.readouterr().out
    assert invoke(["compare", str(project.root / "a"), str(project.root / "b")]) == 1
    shown = capsys.readouterr().out
    assert "Int4Weights" in shown and f"high/{project.test_files[0].name}" in shown and "SQNR fell" in shown


def test_snpe_bench_folders_match_by_model_and_runtime(tmp_path):
    for version, factor in (("1.61", 1), ("1.64", 2)):
        for model, micros in (("tiny", 500), ("big", 8000)):
            times = {
                name: {"Total Inference Time": {"Avg_Time": micros * f}} for name, f in (("CPU", 1), ("DSP", factor))
            }
            for session, content in (("2020-01-01_10:00:00", {}), ("latest_results", times)):
                (folder := tmp_path / version / model / session).mkdir(parents=True)
                document = {"SNPE SDK version:": version, "Runtimes": "CPU,DSP", "Execution_Data": content}
                (folder / "benchmark_stats.json").write_text(json.dumps(document))

    found = compare(tmp_path / "1.61", tmp_path / "1.64", Thresholds())

    latencies = {each.name: (each.latency.before, each.latency.after) for each in found.models}
    assert latencies["tiny, DSP"] == pytest.approx((0.5, 1)) and latencies["big, CPU"] == pytest.approx((8, 8))
    assert found.changes == ["timed on SNPE 1.61, and then on SNPE 1.64"]
