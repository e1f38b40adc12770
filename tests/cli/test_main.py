import subprocess
import sys

import pytest

from pipeline import __version__
from pipeline.cli import console
from pipeline.cli.main import invoke

COMMANDS = ["run", "check", "init", "stimuli", "export", "sweep", "compare", "cache"]


def test_help_lists_every_command_and_loads_no_heavy_library():
    code = "import sys; from pipeline.cli.main import invoke; invoke(['--help']); print(*sys.modules)"

    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert all(f"\n  {command} " in printed for command in COMMANDS)
    assert not {"numpy", "pydantic", "onnx", "rich"} & set(printed.splitlines()[-1].split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_takes_debug(command, capsys):
    assert invoke([command, "--help"]) == 0
    assert "--debug" in capsys.readouterr().out


def test_the_version_is_printed(capsys):
    assert invoke(["--version"]) == 0
    assert __version__ in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage"),
        (["rnu"], "did you mean run?"),
        (["run"], "Missing argument"),
        (["run", "absent.ini"], "cannot read absent.ini"),
        (["run", "x.ini", "--jobs", "0"], "--jobs"),
        (["run", "x.ini", "--set", "oops"], "--set"),
        (["export", "absent", "--out", "x"], "is not a run's folder"),
        (["cache", "trim", "--to", "lots"], "not a size"),
        (["absent.ini", "-export", "CPP"], "absent.ini"),
    ],
)
def test_a_wrong_call_exits_2_with_its_cause(arguments, message, capsys):
    assert invoke(arguments) == 2
    printed = capsys.readouterr()
    assert message in printed.err and "Traceback" not in printed.err and not printed.out


@pytest.mark.parametrize("debug", [[], ["--debug"]])
def test_even_a_bug_shows_its_traceback_only_with_debug(debug, monkeypatch, capsys):
    monkeypatch.setattr("pipeline.cli.cache.Cache.from_environment", lambda: 1 / 0)

    assert invoke(["cache", *debug]) == 2
    printed = capsys.readouterr().err
    assert "unexpected ZeroDivisionError" in printed
    assert ("Traceback" in printed) is bool(debug)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_drawn_on_a_terminal_and_quick_steps_stay_out_of_logs(terminal, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)

    assert list(console.show_progress("abc", "Scoring", 3)) == ["a", "b", "c"]
    printed = capsys.readouterr()
    assert not printed.out
    assert ("Scoring" in printed.err and printed.err.endswith("\r\x1b[K")) if terminal else not printed.err


def test_a_slow_step_reports_to_a_log(monkeypatch, capsys):
    monkeypatch.setattr(console, "_LOG_SECONDS", 0)

    list(console.show_progress("ab", "Scoring", 2))

    assert capsys.readouterr().err.splitlines() == ["Scoring: 0/2", "Scoring: 1/2"]


STOPPED_IMPORT = """
import sys

class Stop:
    def find_spec(self, name, *rest):
        if name == {module!r}:
            try:
                raise KeyboardInterrupt
            except KeyboardInterrupt as stop:
                raise {error}

sys.meta_path.insert(0, Stop())
sys.argv[1:] = ["run", "absent.ini"]
from pipeline.cli.main import main
main()
"""


@pytest.mark.parametrize(("module", "error"), [("click", "stop"), ("numpy", "stop"), ("numpy", "ImportError()")])
def test_ctrl_c_during_start_up_prints_no_traceback(module, error):
    code = STOPPED_IMPORT.format(module=module, error=error)

    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)

    assert (done.returncode, done.stderr.strip()) == (130, "Stopped.")
