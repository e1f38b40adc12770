import logging
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pipeline.engine.digest import digest
from pipeline.support.cache import Cache, size_limit
from pipeline.support.errors import QuantiniError

ENTRY = {"a": np.arange(1000, dtype=np.float32)}


def key(name):
    return f"{digest(name)}.test"


def only_file(cache):
    [file] = cache.files()
    return file.path


any_array = arrays.arrays(
    st.one_of(arrays.floating_dtypes(), arrays.integer_dtypes(), arrays.boolean_dtypes()),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=4),
)


@given(entry=st.dictionaries(st.text(max_size=5), any_array, max_size=3))
def test_arrays_come_back_exactly(tmp_path_factory, entry):
    cache = Cache(tmp_path_factory.getbasetemp() / "round-trip", 1 << 20)
    entry = {name: array.T for name, array in entry.items()}
    cache.put(key(1), entry)

    stored = cache.get(key(1))

    assert [(name, a.dtype, a.shape, a.tobytes()) for name, a in stored.items()] == [
        (name, a.dtype, a.shape, a.tobytes()) for name, a in entry.items()
    ]


def test_any_flipped_or_missing_byte_is_a_miss(tmp_path):
    cache = Cache(tmp_path, 1 << 20)
    cache.put(key(1), {"a": np.arange(5)})
    path = only_file(cache)
    whole = path.read_bytes()

    for at in range(len(whole)):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            assert cache.get(key(1)) is None


def test_an_entry_under_another_key_is_a_miss(tmp_path):
    cache = Cache(tmp_path, 1 << 20)
    cache.put(key(1), ENTRY)
    other = tmp_path / key(2)[0] / key(2)
    other.parent.mkdir(exist_ok=True)
    only_file(cache).rename(other)

    assert cache.get(key(2)) is None


def test_the_limit_drops_what_was_used_longest_ago(tmp_path):
    cache = Cache(tmp_path, 1 << 20)
    for index in range(4):
        cache.put(key(index), ENTRY)
        os.utime(tmp_path / key(index)[0] / key(index), (index, index))
    cache.get(key(0))

    cache.trim(9000)

    assert [cache.get(key(index)) is not None for index in range(4)] == [True, False, False, True]


def test_the_cache_stays_near_its_limit_while_it_fills(tmp_path):
    cache = Cache(tmp_path, 50_000)
    for index in range(60):
        cache.put(key(index), ENTRY)
        assert sum(file.bytes for file in cache.files()) <= 50_000 * 9 / 8
    cache.finish()

    assert 0 < sum(file.bytes for file in cache.files()) <= 50_000


def test_clearing_spares_other_files_and_writes_in_progress(tmp_path):
    cache = Cache(tmp_path, 1 << 20)
    cache.put(key(1), ENTRY)
    shard = only_file(cache).parent
    spared = [tmp_path / "notes.txt", shard / "notes.txt", shard / f"{key(1)}.{'0' * 32}.tmp"]
    abandoned = shard / f"{key(1)}.{'1' * 32}.tmp"
    for path in *spared, abandoned:
        path.write_text("x")
    os.utime(abandoned, (0, 0))

    cache.trim(0)

    assert cache.get(key(1)) is None
    assert all(path.exists() for path in spared)
    assert not abandoned.exists()


def test_readers_never_see_half_an_entry(tmp_path):
    def rewrite_and_read(value):
        cache = Cache(tmp_path, 1 << 30)
        cache.put(key(1), {"a": np.full(50_000, value)})
        return len(set(cache.get(key(1))["a"][::100]))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(rewrite_and_read, range(40))) == {1}


def test_a_cache_that_cannot_be_written_is_reported_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file", 1 << 20)

    with caplog.at_level(logging.WARNING):
        cache.put(key(1), ENTRY)
        cache.put(key(2), ENTRY)

    assert cache.get(key(1)) is None
    assert ["cannot write to the cache" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(("text", "size"), [("0", 0), ("512", 512), ("2KiB", 2048), ("1.5 GB", 1_500_000_000)])
def test_sizes_take_decimal_and_binary_units(text, size):
    assert size_limit(text, "--to") == size


@pytest.mark.parametrize("text", ["", "-1", "lots", "1e9", "4 gigs"])
def test_other_sizes_are_refused(text):
    with pytest.raises(QuantiniError, match="not a size"):
        size_limit(text, "--to")


def test_mean_stimuli_are_cleared_on_request_but_not_from_under_a_run(tmp_path):
    ours, theirs = tmp_path / f"statistics/{'a' * 32}.bin", tmp_path / "statistics/mine.bin"
    ours.parent.mkdir()
    for path in ours, theirs:
        path.write_bytes(bytes(100))
    cache = Cache(tmp_path, 10)

    assert (cache.trim(), cache.trim(0)) == (0, 100)
    assert list(ours.parent.iterdir()) == [theirs]
