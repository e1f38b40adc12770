"""The entry that takes its inputs in the arena, used as firmware would: from the header's macros alone."""

import json
import re

import numpy as np
import pytest

from pipeline.quant.settings import Effort, Quantization
from tests.backends.c.building import SANITIZERS, STRICT, call, export
from tests.backends.c.plans import Graph, network_of, plan_for

FIRMWARE = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(void)
{
    static OUTPUT_TYPE output[MODEL_OUTPUT_SIZE];
    void *arena = malloc(MODEL_ARENA_WITH_INPUTS_BYTES);
    FILE *file = fopen("arena.bin", "rb");
    int i;
    if (fread(arena, MODEL_ARENA_WITH_INPUTS_BYTES, 1, file) != 1) return 1;
    model_infer_in_arena(arena, output);
    for (i = 0; i < MODEL_OUTPUT_SIZE; ++i) printf("%.9g\\n", (double)output[i]);
    free(arena);
    return fclose(file);
}
"""


def image_model(g):
    g.result(g.conv(g.conv(g.input(1, 3, 80, 60), 2, 3, 3, 3, strides=[2, 2]), 2, 2, 3, 3))


def several_inputs(g):
    """One is read twice, one is 16 bits wide, one meets float steps first, and one is joined to others."""
    twice, late = g.input(1, 3, 5), g.input(1, 4, 5, real=True)
    first = g.add("Add", g.conv(twice, 3, 3, 3, pads=[1, 1]), twice)
    joined = g.add("Concat", first, g.input(1, 2, 5), g.add("Exp", late), axis=1)
    g.dtype = "uint16"
    g.result(g.add("Add", g.conv(joined, 4, 9, 1), g.conv(g.input(1, 2, 5), 4, 2, 1)))


def plan_of_kind(kind):
    g = Graph(dtype="int8" if kind == "signed" else "uint8")
    (several_inputs if kind == "several" else image_model)(g)
    if kind == "split":
        samples = g.samples()
        return plan_for(network_of(g.model(), samples[0]), samples, Quantization(effort=Effort.FAST, split_input=True))
    return g.plan(integer_io=kind in ("signed", "unsigned"))


def stored(header, name, real):
    """By the header's words."""
    macros = dict(re.findall(rf"#define MODEL_ARENA_{name}_(\w+) (.*)", header))
    value = {key: np.float32(text.strip("()f")) for key, text in macros.items() if key != "STEPS"}
    if "SCALE" in value:
        s, dtype = real / value["SCALE"], f"uint{8 * int(value['BYTES']) // real.size // (1 + ('GAIN' in value))}"
        if "GAIN" in value:
            c = np.clip(np.rint(s), value["COARSE_LOW"], value["COARSE_HIGH"])
            s = np.stack([c, (s - c) * value["GAIN"]], axis=-1)
        real = np.clip(np.rint(s) + value["ZERO_POINT"], 0, np.iinfo(dtype).max).astype(dtype)
    return real, int(value["OFFSET"]), [int(step) for step in re.findall(r"-?\d+", macros["STEPS"])]


@pytest.mark.parametrize("kind", ["floats", "signed", "unsigned", "split", "several"])
def test_it_gives_the_outputs_of_the_usual_entry(tmp_path, program, kind):
    plan = plan_of_kind(kind)
    folder = export(tmp_path, plan)
    header, vectors = (folder / "model.h").read_text(), np.fromfile(folder / "test/input.f32", "<f4")
    arena = bytearray(b"\xa5" * int(re.search(r"WITH_INPUTS_BYTES (\d+)", header)[1]))
    for index, spec in enumerate(plan.inputs.values()):
        real, vectors = np.split(vectors, [np.prod(spec.shape)])
        values, offset, steps = stored(
            header, f"INPUT{index if len(plan.inputs) > 1 else ''}", real.reshape(spec.shape)
        )
        np.ndarray(values.shape, values.dtype, arena, offset, steps)[...] = values
    (folder / "arena.bin").write_bytes(arena)
    (folder / "model_run.c").write_text(FIRMWARE)
    output_type = re.search(r"infer_in_arena\(void \*arena, (\w+)", header)[1]

    flags = f"{STRICT} {SANITIZERS} -DOUTPUT_TYPE={output_type}".split()
    call(program("cc"), *flags, *folder.glob("*.c"), "-lm", "-o", "firmware", cwd=folder)
    outputs = np.array(call(folder / "firmware", cwd=folder).stdout.split(), np.float32)

    if plan.integer_io:
        outputs = plan.activations[plan.outputs[0]].dequantize(outputs)
    assert ("_GAIN" in header) == (kind == "split")
    np.testing.assert_array_equal(outputs, np.fromfile(folder / "test/expected.f32", "<f4")[: outputs.size])


@pytest.mark.parametrize("kind", ["floats", "unsigned"])
def test_an_image_is_given_as_interleaved_bytes_and_held_once(tmp_path, kind):
    folder = export(tmp_path, plan_of_kind(kind))

    assert "#define MODEL_ARENA_INPUT_STEPS { 0, 1, 180, 3 }" in (folder / "model.h").read_text()
    assert json.loads((folder / "footprint.json").read_text())["arena_with_inputs_bytes"] < 1.5 * 3 * 80 * 60
