import logging
import threading
from functools import partial

import numpy as np
import pytest

from pipeline.engine.digest import digest
from pipeline.engine.scheduler import Scheduler
from pipeline.engine.task import Product, stored
from pipeline.engine.tools import Tools, Workshop
from pipeline.support.cache import Cache


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache", 1 << 24)


RAN = []


def add(name, amount, needs):
    RAN.append(name)
    return Product(amount + sum(need.facts for need in needs.values()))


def diamond(cache, source=1, left=10):
    """The value of a source that two branches share, and the tasks that ran."""
    RAN.clear()

    def node(name, amount, *needs):
        return stored(name, add, name=name, amount=amount, needs={need.name: need for need in needs})

    top = node("source", source)
    return Scheduler(Workshop(cache)).get(node("sink", 0, node("left", left, top), node("right", 100, top))).facts, RAN


def test_work_that_could_read_more_than_its_inputs_is_refused(cache):
    for work in lambda: cache, cache.finish, partial(add, "a"):
        with pytest.raises(TypeError, match="more than its inputs"):
            stored("leaky", work)


def test_a_shared_task_runs_once_and_before_its_consumers():
    assert diamond(None) == (112, ["source", "left", "right", "sink"])


def test_only_what_follows_a_change_runs_again(cache):
    diamond(cache)

    assert diamond(cache) == (112, [])
    assert diamond(cache, left=20) == (122, ["left", "sink"])
    assert diamond(cache, source=2) == (114, ["source", "left", "right", "sink"])


def test_other_code_reuses_nothing(cache, monkeypatch):
    diamond(cache)
    monkeypatch.setattr("pipeline.engine.scheduler.code_digest", lambda: "a later release")

    assert len(diamond(cache)[1]) == 4


def test_a_reused_task_gives_its_notices_and_files_again(cache, caplog):
    def compute():
        RAN.append("plan")
        logging.getLogger("pipeline.quant").warning("100% of a layer is dead")
        return Product({"a": 1}, {"model.onnx": b"\0bytes"})

    RAN.clear()
    first, again = (Scheduler(Workshop(cache)).get(stored("plan", compute)) for _ in range(2))

    assert RAN == ["plan"]
    assert (again.facts, bytes(again.files["model.onnx"])) == (first.facts, b"\0bytes")
    assert caplog.messages == ["100% of a layer is dead"] * 2


def test_arrays_have_one_memory_order_whatever_the_cache_holds(cache):
    for each in None, cache, cache:
        entry = Tools(Workshop(each), str).arrays(
            "stimulus", 0, lambda: {"x": np.ones((3, 4)).T, "scalar": np.float32(2)}
        )

        assert entry["x"].flags.c_contiguous
        assert entry["scalar"].shape == ()


def test_held_arrays_take_a_bounded_amount_of_memory():
    tools, made = Tools(Workshop(), str), []

    def make(index):
        made.append(index)
        return {"x": np.empty(5 << 20, np.uint8)}

    for index in [*range(6), *range(6)]:
        tools.arrays("stimulus", index, lambda index=index: make(index), hold=True)

    assert made == [0, 1, 2, 3, 4, 5, 3, 4, 5]


def test_a_stream_keeps_its_order_runs_only_a_little_ahead_and_stops_its_threads():
    started, threads = [], threading.active_count()
    stream = Workshop(jobs=3).stream(lambda index: started.append(index) or index, range(1000), "Counting")

    assert [next(stream) for _ in range(10)] == list(range(10))
    stream.close()

    assert len(started) < 20
    assert threading.active_count() == threads


def test_a_path_is_hashed_by_what_it_holds(tmp_path):
    for folder, text in ("a", "yes 0"), ("b", "yes 0"), ("c", "yes 1"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "map.txt").write_text(text)

    for name in "", "map.txt":
        assert digest(tmp_path / "a" / name) == digest(tmp_path / "b" / name) != digest(tmp_path / "c" / name)


def test_values_that_look_alike_have_different_hashes():
    zeros = np.zeros(4, np.int32)
    values = [1, "1", 1.0, True, None, "None", b"1", (1,), ((1,),), ("a", "b"), ("ab",), {"a": "b"}, (), {}]
    values += [zeros, zeros.reshape(2, 2), zeros.view(np.float32)]

    assert len(set(map(digest, values))) == len(values)
