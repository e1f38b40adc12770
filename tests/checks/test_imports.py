import subprocess
import sys

from tests.recipes import desk_fixture  # noqa: F401


def test_a_cached_run_of_a_plain_recipe_does_not_import_the_graph_editor(desk):
    assert desk.quantini("run", "r.ini", "--out", "out").status == 0
    code = (
        "import sys; from pipeline.cli.main import invoke; print(invoke('run r.ini --out out'.split()), *sys.modules)"
    )

    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    status, *modules = printed.splitlines()[-1].split()

    assert status == "0"
    assert {"onnx_ir", "sympy"}.isdisjoint(modules)
