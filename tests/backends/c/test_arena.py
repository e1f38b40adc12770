"""The memory planner on random call graphs."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from pipeline.backends.c.arena import SLACK, plan_arena
from pipeline.backends.c.schedule.calls import Call, Struct
from pipeline.backends.c.schedule.views import Buffer, Kind, Pointer

STEPS = st.tuples(
    st.integers(1, 3000), st.lists(st.integers(1, 5), min_size=1, max_size=2), st.integers(0, 500), st.booleans()
)


def calls_from(steps):
    """Each step is its output's size, how far back its inputs lie, its scratch, and whether it can work in place."""
    results, calls = [Pointer(Buffer("input", Kind.INPUT, 1))], []
    for size, distances, scratch, in_place in steps:
        inputs = tuple(results[max(len(results) - distance, 0)] for distance in distances)
        results.append(Pointer(Buffer("tensor", Kind.TENSOR, size)))
        spare = Buffer("scratch", Kind.SCRATCH, scratch) if scratch else None
        calls.append(Call("", "", Struct("", {}), inputs, results[-1], spare, may_overwrite=inputs[:in_place]))
    return calls


@given(st.lists(STEPS, min_size=1, max_size=12))
def test_no_call_finds_its_input_or_the_state_overwritten(steps):
    calls, state = calls_from(steps), Buffer("state", Kind.STATE, 10)
    arena = plan_arena(calls, [state])
    spans = {block.buffer: range(block.offset, block.end) for block in arena.blocks}
    owners = [None] * (arena.bytes - SLACK)

    def write(buffer):
        owners[spans[buffer].start : spans[buffer].stop] = [buffer] * buffer.bytes

    write(state)
    for call in calls:
        read = {pointer.buffer for pointer in call.inputs} & spans.keys()
        assert all(owners[at] is buffer for buffer in (state, *read) for at in spans[buffer])
        for a, b in combinations(filter(None, [call.output.buffer, call.scratch, *read]), 2):
            in_place = a is call.output.buffer and Pointer(b) in call.may_overwrite and spans[a][0] == spans[b][0]
            assert in_place or not set(spans[a]) & set(spans[b])
        for buffer in filter(None, (call.scratch, call.output.buffer)):
            write(buffer)
    assert len(owners) == arena.bytes - SLACK


def test_a_chain_takes_two_buffers_or_in_place_one():
    sizes = [plan_arena(calls_from([(1024, [1], 0, in_place)] * 6)).tensor_bytes for in_place in (False, True)]

    assert sizes == [2048, 1024]
