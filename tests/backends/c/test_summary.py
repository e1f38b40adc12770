"""The line that `model_run FILE.wav` prints, for outputs that a test gives it frame by frame."""

from importlib.resources import files

import pytest

from tests.backends.c.building import STRICT, call

BENCH = """#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#define Q_MIN(a, b) ((a) < (b) ? (a) : (b))
#define LABEL(index) (labels ? (index) ? "go" : "stop" : "")
typedef struct { char **values; int32_t count; } port;
static int labels;
static float get_value(const port *p, int32_t index) { return (float)atof(p->values[index]); }
#include "model_run_summary.h"

int main(int argc, char **argv)
{
    port p = {0, 0};
    int first;
    labels = atoi(argv[1]), p.count = atoi(argv[2]);
    for (first = 3; first < argc; first += p.count) p.values = argv + first, note_outputs(&p);
    print_summary(&p, 2.0);
    return 0;
}
"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory, program):
    folder = tmp_path_factory.mktemp("summary")
    (folder / "bench.c").write_text(BENCH)
    call(program("cc"), *STRICT.split(), f"-I{files('pipeline.backends.c') / 'host'}", "bench.c", cwd=folder)
    return folder / "a.out"


@pytest.mark.parametrize(
    ("labels", "frames", "line"),
    [
        (True, [[0.25, 0.75]], "go 1"),
        (False, [[-3.5]], "-3.5"),
        (False, [[21.5, -4]], "[21.5 -4] 0"),
        (False, [list(range(17))], "16"),
        (False, [[-2], [-1], [-6], [-3]], "mean -3, peak -1 at 1.00 s, last -3"),
        (True, [[0.5, 0.75], [1, 0]], "stop [peaks: stop 1 at 2.00 s, go 0.75 at 1.00 s] 0"),
    ],
    ids=["classifier", "regressor", "two values", "many values", "detector", "wake word"],
)
def test_each_kind_of_model_gets_a_useful_line(bench, labels, frames, line):
    values = (value for frame in frames for value in frame)

    assert call(bench, int(labels), len(frames[0]), *values).stdout == f" {line}\n"
