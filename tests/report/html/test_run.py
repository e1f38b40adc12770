import base64
import io
from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from pipeline.engine.outputs.result import Budget, Exhibit, GraphNode
from pipeline.quant.request import Promotion, TensorReport
from pipeline.report.html import render
from pipeline.report.html.graph import draw_graph
from pipeline.report.html.media import present
from pipeline.report.html.svg import linear_axis, positive_axis
from tests.engine.project import Project
from tests.report.html.pages import Page

HOSTILE = "<img src=x onerror=alert(1)>\"&'{{7*7}}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("report"))
    (project.root / "tones" / "mid").rename(project.root / "tones" / f"m{HOSTILE}")
    return project.run(render=render), (project.out / "report.html").read_text()


def decoded(uri):
    return base64.b64decode(uri.partition(",")[2])


def test_the_page_leads_with_the_verdict_and_holds_the_figures(run):
    result, source = run
    text = Page(source[source.index("<body>") :]).text
    order = [text.index(each) for each in ("Done.", "Recipe", "true class down", "Error by layer", "Ranges")]

    assert order == sorted(order)
    assert f"{result.exports['onnx'].outputs['scores']['sqnr_db']:.1f} dB" in text
    assert "1x1x128" in text
    assert all(tensor.name in text for tensor in result.quantization.tensors)


def test_the_page_needs_no_other_file_and_its_clips_play(run):
    page = Page(run[1])
    clips = [source for source in page.sources if source.startswith("data:audio/wav")]

    assert all(source.startswith("data:") for source in page.sources) and "url(" not in run[1]
    assert clips and all(soundfile.info(io.BytesIO(decoded(clip))).frames == 128 for clip in clips)


def test_every_part_of_the_page_keeps_users_text_as_text(run):
    result = run[0]
    export, step = result.exports["onnx"], {"name": HOSTILE, "kernel": HOSTILE, "macs": 1234567, "flash_bytes": 1}
    block = {"name": HOSTILE, "kind": "tensor", "offset": 0, "bytes": 2048, "first": 0, "last": 1}
    facts = {"ram_bytes": 2048, "flash_bytes": 4096, "macs": 1234567, "arena": [block], "steps": [step]}
    target = export.targets["scores.Target"] | {
        "changed": [{"name": HOSTILE, "label": HOSTILE, "float": HOSTILE, "export": "low"}],
        "changed_count": 1,
        "audio": [{"name": HOSTILE, "float": HOSTILE, "export": "AAAA"}],
    }
    tensors = [{"name": HOSTILE, "operator": "Conv", "sqnr_db": 3.0, "max_error": None, "departs": True}]
    runtime = {"version": HOSTILE, "passed": False, "precision": "int8", "first_divergence": HOSTILE}
    runtime |= {"tensors_compared": 1, "output_sqnr_db": None, "tensors": tensors}
    finding = {"kind": "divergence", "message": HOSTILE, "reproducer": f"javascript:{HOSTILE}"}
    check = {"export": HOSTILE, "reference": "ort", "passed": False, "samples": 8, "findings": [finding]}
    tensor = TensorReport(HOSTILE, HOSTILE, "uint8", (0, 0), (0, 0), (5,), None)
    changed = replace(
        result,
        recipe=f"{HOSTILE}\udcff",
        data=replace(result.data, held_out=False),
        graph=(*result.graph, GraphNode(HOSTILE, HOSTILE, HOSTILE, ("sp",))),
        exports={HOSTILE: replace(export, facts=facts, targets={HOSTILE: target})},
        quantization=replace(result.quantization, tensors=(tensor,), lifts=(Promotion(HOSTILE, "Int16", HOSTILE),)),
        budgets=(
            Budget(
                key="MinSqnr", export=HOSTILE, subject=HOSTILE, data="scored", wanted=99, got=None, met=False, unit="dB"
            ),
        ),
        verify={HOSTILE: check | {"runtimes": {HOSTILE: runtime}}},
        failures=(HOSTILE,),
        notices=(HOSTILE,),
        exhibits=(Exhibit(HOSTILE, None, np.ones(9), None),),
    )

    page = Page(render(changed).encode().decode())

    assert not (page.handlers or page.tags["img"] or page.tags["script"])
    assert all(link.startswith("./") for link in page.links)
    for shown in (HOSTILE, "Failed.", "not held out", "missed", "Kept above 8 bits", "1,234,567", "2.0 KiB", "departs"):
        assert shown in page.text


def test_curves_are_drawn_and_too_many_classes_are_listed_instead(run):
    export = run[0].exports["onnx"]
    target = export.targets["scores.Target"] | {"classes": [f"word{index}" for index in range(1000)]}
    for side in ("float", "export"):
        curves = {"curve": [[0.1, 30, 2], [0.9, 0, 40]], "roc": [[0, 0], [5, 90]], "confusion": [[7, 999, 3]]}
        target[side] = target[side] | curves

    text = Page(render(replace(run[0], exports={"onnx": replace(export, targets={"t": target})}))).text

    assert all(each in text for each in ("false accepts an hour", "true positives", "word999"))
    assert "word500" not in text


def test_a_picture_file_is_shown_in_its_own_colours(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    cv2.imwrite(str(tmp_path / "a.bmp"), image)
    shown = decoded(present(Exhibit("a", tmp_path / "a.bmp", np.zeros(1), None)).picture)
    np.testing.assert_array_equal(cv2.imdecode(np.frombuffer(shown, np.uint8), cv2.IMREAD_COLOR), image)


@pytest.mark.parametrize("shape", [(), (1,), (2, 300), (49, 10, 1), (3, 500, 400), (2, 3, 4, 5)])
@pytest.mark.parametrize("rate", [None, 100.0])
def test_any_stimulus_can_be_seen_even_when_its_file_is_gone(tmp_path, shape, rate):
    media = present(Exhibit("a", tmp_path / "gone.wav", np.full(shape, np.nan, np.float32), rate))
    assert bool(media.picture) != bool(media.drawing)
    assert bool(media.sound) == bool(rate)


@given(st.lists(st.floats(-1e30, 1e30, width=64).map(lambda each: round(each, 20)), min_size=1))
def test_axes_hold_their_values_under_a_few_ticks(values):
    for axis in (linear_axis(values), positive_axis(values, "", str)):
        slack = 1e-9 * max(map(abs, values))
        assert axis.low - slack <= min(values) and max(values) <= axis.high + slack and axis.low < axis.high
        assert 0 <= axis.share(values[0]) <= 1
    assert 2 <= len(linear_axis(values).ticks) <= 8


@given(st.lists(st.sets(st.integers(0, 12), max_size=2), min_size=1, max_size=12))
def test_no_two_nodes_of_a_graph_overlap_or_leave_the_picture(sources):
    nodes = [GraphNode(str(n), "", "1x2", tuple(str(s) for s in each if s < n)) for n, each in enumerate(sources)]
    drawing = draw_graph(nodes)
    boxes = [mark.attributes for mark in drawing.marks if mark.tag == "rect"]

    assert len(boxes) == len(nodes)
    assert all(a["x"] + a["width"] <= drawing.width and a["y"] + a["height"] <= drawing.height for a in boxes)
    for a, b in combinations(boxes, 2):
        assert abs(a["x"] - b["x"]) >= a["width"] or abs(a["y"] - b["y"]) >= a["height"]
