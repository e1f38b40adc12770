import sys

import pytest

from pipeline.runtime import piped
from pipeline.support.errors import ModelError
from pipeline.support.process import ChildProcess, NoAnswerError, run_program

SLEEP = "import time; time.sleep(600)"


def python(code):
    return [sys.executable, "-S", "-u", "-c", code]


def test_answers_are_lines_or_counted_bytes():
    child = ChildProcess(python("import sys\nfor line in sys.stdin: print(line.upper(), end='')"))
    assert (child.ask(b"one\n", 60), child.ask(b"a\nb\n", 60, 4)) == (b"ONE\n", b"A\nB\n")
    child.close()
    assert not child.running


@pytest.mark.parametrize("request_bytes", [1, 1 << 22], ids=["in the answer", "before taking the request"])
def test_a_hang_ends_at_the_timeout(request_bytes):
    child = ChildProcess(python(SLEEP))
    with pytest.raises(NoAnswerError, match=r"no answer in 0\.1 s"):
        child.ask(bytes(request_bytes), 0.1)
    assert not child.running


def test_a_group_ends_with_what_it_started_which_would_hold_the_pipe_open():
    child = ChildProcess(python(f"import os; os.fork() and print(); {SLEEP}"), group=True)
    child.ask(b"", 60)
    with pytest.raises(NoAnswerError, match="no answer"):
        child.ask(b"", 0.1)


@pytest.mark.parametrize(("ending", "how"), [("os._exit(3)", "exit status 3"), ("os.kill(os.getpid(), 9)", "SIGKILL")])
def test_half_an_answer_is_a_crash_with_its_cause_and_last_words(ending, how):
    child = ChildProcess(python(f"import os; os.write(1, b'ab'); os.write(2, b'sorry'); {ending}"))
    with pytest.raises(NoAnswerError, match=how) as raised:
        child.ask(b"", 60, 4)
    assert (raised.value.hung, raised.value.printed) == (False, "sorry")


def test_a_program_that_hangs_or_is_missing_has_failed(tmp_path):
    hung, missing = run_program(python(SLEEP), 0.1), run_program([str(tmp_path / "absent")], 60)
    assert hung.returncode and "timed out" in hung.stderr
    assert missing.returncode and "absent" in missing.stderr


def test_an_export_that_hangs_is_an_error(monkeypatch):
    runner = piped.PipedRunner("the export", python(f"print('ready'); {SLEEP}"))
    assert runner.greeting() == "ready"
    monkeypatch.setattr(piped, "_SECONDS", 0.1)
    with pytest.raises(ModelError, match="the export stopped: no answer"):
        runner.ask(b"x", 4)
