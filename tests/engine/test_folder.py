import itertools
import json
from pathlib import Path

import pytest

from pipeline.engine.digest import files_in
from pipeline.engine.outputs.folder import recover, staged
from pipeline.support.errors import DataError

OLD = {"c/model.c": "old", "c/gone.c": "old", "metrics.json": "old"}
NEW = {"c/model.c": "new", "c/added.c": "new", "metrics.json": "new"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def publish(folder, files):
    with staged(folder) as staging:
        fill(staging.path, files)


def visible(folder):
    return {name: path.read_text() for name, path in files_in(folder).items() if not name.startswith(".")}


def test_an_export_is_replaced_as_a_whole_and_the_users_files_stay(tmp_path):
    theirs = {"notes.txt": "mine", "c/main.c": "mine"}
    publish(tmp_path, OLD)
    fill(tmp_path, theirs)

    publish(tmp_path, NEW)

    assert visible(tmp_path) == NEW | theirs


def test_files_that_we_did_not_write_are_set_aside_not_overwritten(tmp_path, caplog):
    publish(tmp_path, OLD)
    fill(tmp_path, {"c/model.c": "edited", "c/gone.c": "edited", "c/added.c": "mine", "c/added.c.kept-1": "older"})

    publish(tmp_path, NEW)

    kept = {"c/model.c.kept-1": "edited", "c/gone.c": "edited", "c/added.c.kept-1": "older", "c/added.c.kept-2": "mine"}
    assert visible(tmp_path) == NEW | kept
    assert "kept as model.c.kept-1" in caplog.text


def test_a_file_where_a_folder_goes_and_the_reverse_are_set_aside(tmp_path):
    fill(tmp_path, {"c": "a file", "metrics.json/inside": "a folder"})

    publish(tmp_path, NEW)

    assert visible(tmp_path) == NEW | {"c.kept-1": "a file", "metrics.json.kept-1/inside": "a folder"}


def test_an_export_that_left_the_recipe_stays_with_a_notice_and_is_still_ours(tmp_path, caplog):
    publish(tmp_path, OLD)
    publish(tmp_path, {"metrics.json": "between"})

    assert visible(tmp_path) == OLD | {"metrics.json": "between"}
    assert "left from an earlier run" in caplog.text

    publish(tmp_path, NEW)

    assert visible(tmp_path) == NEW


def test_a_failure_leaves_no_trace(tmp_path):
    publish(tmp_path / "old", OLD)
    before = sorted(tmp_path.rglob("*"))

    for folder in tmp_path / "old", tmp_path / "new/deep":
        with pytest.raises(KeyboardInterrupt), staged(folder) as staging:
            fill(staging.path, NEW)
            raise KeyboardInterrupt

    assert sorted(tmp_path.rglob("*")) == before
    assert visible(tmp_path / "old") == OLD


class Death(BaseException):
    pass


def test_a_commit_cut_short_at_any_rename_is_finished_by_the_next_reader(tmp_path, monkeypatch):
    def dying_after(count):
        def replace(source, target, calls=itertools.count(), real=Path.replace):  # noqa: B008
            if next(calls) == count:
                raise Death
            return real(source, target)

        return replace

    for renames in range(len(NEW) + 1):
        folder = tmp_path / str(renames)
        publish(folder, OLD)
        with monkeypatch.context() as patch, pytest.raises(Death):
            patch.setattr(Path, "replace", dying_after(renames))
            publish(folder, NEW)

        recover(folder)

        assert visible(folder) == NEW


def test_a_run_clears_abandoned_staging_but_not_that_of_a_live_run(tmp_path):
    fill(tmp_path, {".quantini-staging-dead/model.c": "half"})

    with staged(tmp_path) as staging:
        fill(staging.path, NEW)
        publish(tmp_path, OLD)

    assert visible(tmp_path) == NEW
    assert not list(tmp_path.glob(".quantini-staging*"))


def test_a_ledger_cannot_reach_outside_its_folder(tmp_path):
    publish(tmp_path / "run", OLD)
    fill(tmp_path, {"outside": "old"})
    ledger = tmp_path / "run/.quantini-files.json"
    content = json.loads(ledger.read_text())
    content["files"]["c/../../outside"] = content["files"]["c/gone.c"]
    ledger.write_text(json.dumps(content))

    publish(tmp_path / "run", NEW)

    assert (tmp_path / "outside").exists()


@pytest.mark.parametrize("name", ["file", "file/below"])
def test_a_file_is_no_output_folder(tmp_path, name):
    fill(tmp_path, {"file": "mine"})

    with pytest.raises(DataError, match="cannot write the results"):
        publish(tmp_path / name, NEW)


def test_a_folder_that_is_replaced_by_nothing_goes_but_for_the_users_files(tmp_path, caplog):
    publish(tmp_path, {"verify.a/deep/case.onnx": "old", "verify.b/case.onnx": "old"})
    fill(tmp_path, {"verify.b/notes.txt": "mine"})

    with staged(tmp_path, ["verify.a", "verify.b"]) as staging:
        fill(staging.path, NEW)

    assert visible(tmp_path) == NEW | {"verify.b/notes.txt": "mine"}
    assert not (tmp_path / "verify.a").exists()
    assert not caplog.text
