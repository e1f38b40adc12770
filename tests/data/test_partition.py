from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.items import Entry, Split
from pipeline.data.partition import Drawer, Shares, partition
from pipeline.support.errors import SectionError


def entries_of(*sizes):
    return [Entry(f"{label}/{index}", str(label)) for label, size in enumerate(sizes) for index in range(size)]


def divided(entries, shares, seed=1, random=True):
    labels = list(dict.fromkeys(entry.label for entry in entries if entry.label is not None))
    return partition(entries, labels, shares, Drawer(seed, random))


def test_the_counts_are_those_of_n2d2s_manual():
    sets = divided(entries_of(800, 123, 435, 798), Shares(0.4, 0.2))

    assert [len(sets[split]) for split in Split] == [4 * 49, 4 * 25, 1860]


def test_draws_follow_the_mersenne_twister_that_n2d2s_tests_assert():
    pool = list(range(1000))
    expected = [pool.pop(int(raw / 2**32 * len(pool))) for raw in (1791095845, 4282876139, 3093770124)]

    assert Drawer(1).draw(range(1000), 3) == (expected, pool)


def test_a_pool_of_many_blocks_is_drawn_as_one_list_is():
    pool = list(range(70_000))
    raws = np.random.RandomState(7).randint(0, 2**32, 500, dtype=np.uint32).tolist()
    expected = [pool.pop(int(raw / 2**32 * len(pool))) for raw in raws]

    assert Drawer(7).draw(range(70_000), 500) == (expected, pool)


def test_each_smaller_label_is_swapped_to_the_front_as_in_n2d2():
    sets = divided(entries_of(6, 4, 5, 2), Shares(0.5, 0), random=False)

    assert [entry.label for entry in sets[Split.LEARN]] == ["3", "0", "2", "1"]


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=5),
    st.integers(0, 50),
    st.integers(0, 50),
    st.booleans(),
    st.integers(0, 2**32 - 1),
)
def test_every_entry_lands_in_exactly_one_set(sizes, learn, validation, equal, seed):
    entries = entries_of(*sizes)

    sets = divided(entries, Shares(learn / 100, validation / 100, equal=equal), seed)

    assert Counter(entry for members in sets.values() for entry in members) == Counter(entries)


def test_the_seed_alone_decides_the_draw():
    first, again, other = (divided(entries_of(20, 20), Shares(0.5, 0.25), seed) for seed in (1, 1, 2))

    assert first == again != other


def test_unlabelled_entries_are_divided_as_one_label():
    sets = divided([Entry(str(index)) for index in range(10)], Shares(0, 0.2))

    assert [len(sets[split]) for split in Split] == [0, 2, 8]


def test_counts_are_drawn_from_one_pool_and_the_rest_is_unused():
    sets = divided(entries_of(5, 5), Shares(2, 4, 3, per_label=False), random=False)

    assert [[entry.name for entry in sets[split]] for split in Split] == [
        ["0/0", "0/1"],
        ["0/2", "0/3", "0/4", "1/0"],
        ["1/1", "1/2", "1/3"],
    ]
    with pytest.raises(SectionError, match="ask for 11 stimuli, but there are 10"):
        divided(entries_of(5, 5), Shares(6, 5, per_label=False))


@pytest.mark.parametrize(
    ("sizes", "shares", "warning"),
    [
        ((20, 20, 1), Shares(0.6, 0.2), "EquivLabelPartitioning=0"),
        ((10, 10), Shares(0.5, 0.2, 0), "they join Test"),
        ((10, 10), Shares(0.6, 0, per_label=False), "0.6 means 0"),
        ((20, 19), Shares(0.6, 0.2), ""),
    ],
)
def test_n2d2s_surprises_are_warned_of(caplog, sizes, shares, warning):
    divided(entries_of(*sizes), shares)

    assert warning in caplog.text if warning else not caplog.text


@given(st.integers(0, 1000))
def test_groups_stay_whole_and_every_label_nears_its_share(seed):
    entries = [Entry(f"{who}/{take}", str(who % 3), group=str(who)) for who in range(60) for take in range(1 + who % 2)]

    sets = divided(entries, Shares(0.6, 0.2), seed)

    speakers = [{entry.group for entry in members} for members in sets.values()]
    assert sum(map(len, speakers)) == 60
    for split, share in zip(Split, (18, 6, 6), strict=True):
        assert all(abs(Counter(entry.label for entry in sets[split])[label] - share) <= 3 for label in "012")
