"""The exported folder as a firmware engineer meets it."""

import json

import numpy as np
import pytest

from pipeline.backends.c.sections import CExport
from pipeline.qgraph.qdq import to_qdq
from pipeline.support.errors import SectionError
from tests.backends.c.building import STRICT, call, export, make
from tests.backends.c.plans import Graph, run
from tests.graphs import replanned

HOSTILE = 'a*/ b"\\\n??/ /* %s é'
LABELS = [HOSTILE, "yes", "no\0ne"]


def classifier(seed=0, dtype="uint8"):
    graph = Graph(seed, dtype)
    features = graph.add("Flatten", graph.conv(graph.input(1, 2, 6), 4, 2, 3))
    graph.result(graph.add("Gemm", features, graph.random(3, 16), graph.random(3), transB=1))
    return graph


def with_hostile_names(plan):
    model = type(plan.model).FromString(plan.model.SerializeToString())
    for node in model.graph.node:
        node.input[:] = [HOSTILE + name if name in plan.activations else name for name in node.input]
        node.output[:] = [HOSTILE + name for name in node.output]
    for value in (*model.graph.input, *model.graph.output):
        value.name = HOSTILE + value.name
    renamed = {
        field: {HOSTILE + name: each for name, each in getattr(plan, field).items()}
        for field in ("inputs", "activations", "layers")
    }
    return replanned(plan, model=model, **renamed)


@pytest.fixture(scope="module")
def built(tmp_path_factory, program):
    program("make")
    folder = export(tmp_path_factory.mktemp("c"), with_hostile_names(classifier().plan()), labels=LABELS, prefix="one")
    make(folder, "-O0")
    return folder


def test_tensors_mode_gives_what_onnx_runtime_gives(built, tmp_path):
    graph = classifier()
    np.stack([each["x0"] for each in graph.samples()]).tofile(tmp_path / "in")

    call(built / "model_run", "--tensors", tmp_path / "in", tmp_path / "out")

    expected = np.concatenate([each[graph.outputs[0]] for each in run(to_qdq(graph.plan()), graph.samples())])
    np.testing.assert_allclose(np.fromfile(tmp_path / "out", np.float32).reshape(4, 3), expected, atol=1e-6)


def test_a_wrong_test_vector_fails_the_check(built, tmp_path):
    expected = np.fromfile(built / "test/expected.f32", np.float32)
    np.append(expected[:-1], np.nextafter(expected[-1], 9)).tofile(tmp_path / "wrong")

    assert "passed" in call("make", "test", cwd=built).stdout
    assert (
        "1 values differ"
        in call(built / "model_run", "--check", built / "test/input.f32", tmp_path / "wrong", status=1).stdout
    )


def test_bench_ends_in_microseconds(built):
    assert 0 < float(call(built / "model_run", "--bench").stdout.split()[-1]) < 1e5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage:"),
        (["--tensors", "missing", "out"], "missing: cannot be read"),
        (["--tensors", "cut", "out"], "cut: its size is not a whole number"),
        (["--tensors", "cut", "./cut"], "it is also the input"),
        (["clip.wav"], "no audio front end"),
    ],
)
def test_wrong_calls_exit_2_with_the_reason(built, tmp_path, arguments, message):
    (tmp_path / "cut").write_bytes(bytes(50))

    assert message in call(built / "model_run", *arguments, cwd=tmp_path, status=2).stderr
    assert (tmp_path / "cut").stat().st_size == 50


def test_two_models_link_into_one_cpp_program_and_text_stays_text(built, tmp_path, program):
    graph = classifier(1, "int8")
    plan, sample = graph.plan(integer_io=True), graph.samples()[0]
    other = export(tmp_path / "two", plan, prefix="two_")
    quantized = plan.activations["x0"].quantize(sample["x0"])
    (tmp_path / "main.cpp").write_text(f"""
        #include <cstdio>
        #include "{built}/one.h"
        #include "two/two.h"
        static char first[ONE_ARENA_BYTES], second[TWO_ARENA_BYTES + 1];
        int main() {{
            float silence[ONE_INPUT_SIZE] = {{0}}, scores[ONE_OUTPUT_SIZE];
            int8_t input[TWO_INPUT_SIZE] = {{{", ".join(map(str, quantized.ravel()))}}}, output[TWO_OUTPUT_SIZE];
            one_infer(first, silence, scores);
            two_infer(second + 1, input, output);
            std::printf("%s|%s|%s|%d %d %d", one_label(0), one_label(2), one_label(3), output[0], output[1], output[2]);
        }}""")
    objects = []
    for index, folder in enumerate((built, other)):
        objects.append(tmp_path / f"{index}.o")
        sources = [path for path in folder.glob("*.c") if path.name != "model_run.c"]
        call("cc", "-std=c99", *STRICT.split(), "-r", "-nostdlib", *sources, "-o", objects[-1])
    call(program("g++"), *STRICT.split(), "main.cpp", *objects, "-o", "both", cwd=tmp_path)

    *labels, numbers = call(tmp_path / "both").stdout.split("|")

    assert labels == [HOSTILE.replace("\n", " "), "no ne", ""]
    (expected,) = run(to_qdq(plan), [{"x0": quantized}])[0].values()
    assert list(map(int, numbers.split())) == expected.ravel().tolist()
    needed = {line.split()[-1] for line in call("nm", "-u", objects[0]).stdout.splitlines()}
    assert needed <= {"memcpy", "memmove", "memset", "__stack_chk_fail", "_GLOBAL_OFFSET_TABLE_"}


def test_the_same_plan_gives_the_same_bytes(tmp_path):
    folders = [export(tmp_path / name, classifier().plan()) for name in "ab"]

    first, second = ({path.name: path.read_bytes() for path in each.rglob("*.*")} for each in folders)
    assert first == second
    assert b"closed firmware" in first["README.md"]


def test_a_ram_limit_is_met_with_smaller_bands_where_that_is_enough(tmp_path):
    graph = Graph()
    wide = graph.conv(graph.input(1, 1, 40, 12), 16, 1, 1, 1)
    graph.result(graph.add("GlobalAveragePool", graph.conv(wide, 16, 16, 3, 3, pads=[1] * 4)))

    def ram(name, **keys):
        return json.loads((export(tmp_path / name, graph.plan(), **keys) / "footprint.json").read_text())["ram_bytes"]

    limit = ram("free") - 1500
    assert ram("limited", max_ram=str(limit)) <= limit


@pytest.mark.parametrize(("text", "size"), [("32KiB", 32768), ("1.5 MB", 1500000), ("64k", 65536), ("900", 900)])
def test_limits_take_units(text, size):
    assert CExport(max_ram=text).ram_limit == CExport(max_flash=text).flash_limit == size


@pytest.mark.parametrize(
    ("field", "text"),
    [*(("max_ram", text) for text in ("0", "-1", "32 kilos", "1e9", "")), ("max_flash", "nan")]
    + [("prefix", text) for text in ("", "9lives", "a-b", "a/../b", "é", "q_conv", "string", "a\n")],
)
def test_a_bad_key_is_refused_by_name(field, text):
    with pytest.raises(SectionError) as caught:
        CExport(**{field: text})

    assert caught.value.key == field.title().replace("_", "")
