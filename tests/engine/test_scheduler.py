import logging
import threading

import numpy as np
import pytest

from pipeline.engine.digest import digest
from pipeline.engine.scheduler import Product, Scheduler
from pipeline.support.cache import Cache


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache", 1 << 24)


def diamond(cache, source=1, left=10):
    """The value of a source that two branches share, and the tasks that ran."""
    scheduler, ran = Scheduler(cache), []

    def add(name, amount, *needs):
        def compute():
            total = amount + sum(need.product.facts for need in needs)
            ran.append(name)
            return Product(total)

        return scheduler.task(name, amount, *needs, compute=compute)

    top = add("source", source)
    return add("sink", 0, add("left", left, top), add("right", 100, top)).product.facts, ran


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
        logging.getLogger("pipeline.quant").warning("100% of a layer is dead")
        return Product({"a": 1}, {"model.onnx": b"\0bytes"})

    first = Scheduler(cache).task("plan", compute=compute).product
    again = Scheduler(cache).task("plan", compute=pytest.fail).product

    assert (again.facts, bytes(again.files["model.onnx"])) == (first.facts, b"\0bytes")
    assert caplog.messages == ["100% of a layer is dead"] * 2


def test_arrays_have_one_memory_order_whatever_the_cache_holds(cache):
    for scheduler in Scheduler(None), Scheduler(cache), Scheduler(cache):
        entry = scheduler.arrays(scheduler.key("stimulus"), lambda: {"x": np.ones((3, 4)).T, "scalar": np.float32(2)})

        assert entry["x"].flags.c_contiguous
        assert entry["scalar"].shape == ()


def test_held_arrays_take_a_bounded_amount_of_memory():
    scheduler, made = Scheduler(None), []

    def make(index):
        made.append(index)
        return {"x": np.empty(5 << 20, np.uint8)}

    for index in [*range(6), *range(6)]:
        scheduler.arrays(scheduler.key("stimulus", index), lambda index=index: make(index), hold=True)

    assert made == [0, 1, 2, 3, 4, 5, 3, 4, 5]


def test_a_stream_keeps_its_order_runs_only_a_little_ahead_and_stops_its_threads():
    started, threads = [], threading.active_count()
    stream = Scheduler(None, jobs=3).stream(lambda index: started.append(index) or index, range(1000), "Counting")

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
