"""Packs state, tensors and scratch into one block of memory, from their lifetimes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from pipeline.backends.c.schedule.arena_inputs import ArenaInput, inputs_in_arena
from pipeline.backends.c.schedule.calls import Call, Schedule
from pipeline.backends.c.schedule.views import Buffer, Kind

SLACK = 64
"""Vector kernels read this far past a tensor."""
_CACHE_LINE = 64


@dataclass(frozen=True)
class Block:
    buffer: Buffer
    first: int
    last: int
    """The last call that touches it."""
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.buffer.bytes

    def meets(self, other: "Block") -> bool:
        return self.first <= other.last and other.first <= self.last


@dataclass(frozen=True)
class Arena:
    blocks: tuple[Block, ...]

    @property
    def offsets(self) -> dict[Buffer, int]:
        return {block.buffer: block.offset for block in self.blocks}

    def extent(self, *kinds: Kind) -> int:
        return _round_up(max((block.end for block in self.blocks if block.buffer.kind in kinds), default=0), 4)

    @property
    def state_bytes(self) -> int:
        return self.extent(Kind.STATE)

    @property
    def tensor_bytes(self) -> int:
        return self.extent(Kind.STATE, Kind.TENSOR)

    @property
    def bytes(self) -> int:
        return self.extent(*Kind) + SLACK


Group = Sequence[Block]
"""Blocks at one address: each overwrites the one before it."""

_ORDERS: tuple[Callable[[Group], float], ...] = (
    lambda group: -max(block.buffer.bytes for block in group),
    lambda group: -sum(block.buffer.bytes * (block.last - block.first + 1) for block in group),
    lambda group: group[0].first,
)


def plan_arena(calls: Sequence[Call], state: Iterable[Buffer] = (), given: Iterable[Buffer] = ()) -> Arena:
    """State comes first and stays. Tensors go greedily into the lowest gap, and scratch into what they leave.

    The tensors `given` are there before the first call.
    """
    lasting = _place([[Block(buffer, 0, max(len(calls) - 1, 0))] for buffer in state], [])
    lives = _lifetimes(calls, given)
    scratch = [[block] for block in lives.values() if block.buffer.kind is Kind.SCRATCH]
    choices = (_groups(calls, lives, in_place) for in_place in (True, False))
    arenas = [
        Arena(tuple(_place(scratch, _place(sorted(groups, key=order), lasting))))
        for groups in choices
        for order in _ORDERS
    ]
    return min(arenas, key=lambda arena: (arena.bytes, arena.tensor_bytes))


@dataclass(frozen=True)
class SecondEntry:
    """The entry that takes its inputs in the arena, which it packs in its own way."""

    inputs: list[ArenaInput]
    calls: dict[int, Call]
    arena: Arena


def plan_second_entry(schedule: Schedule) -> SecondEntry:
    inputs, calls = inputs_in_arena(schedule)
    state = [view.buffer for view in schedule.state]
    return SecondEntry(inputs, calls, plan_arena(list(calls.values()), state, [each.buffer for each in inputs]))


def _lifetimes(calls: Sequence[Call], given: Iterable[Buffer]) -> dict[Buffer, Block]:
    lives = {buffer: Block(buffer, 0, 0) for buffer in given}
    for index, call in enumerate(calls):
        for buffer in (*(pointer.buffer for pointer in call.inputs), call.output.buffer, call.scratch):
            if buffer and buffer.kind in (Kind.TENSOR, Kind.SCRATCH):
                lives[buffer] = Block(buffer, lives[buffer].first if buffer in lives else index, index)
    return lives


def _groups(calls: Sequence[Call], lives: dict[Buffer, Block], in_place: bool) -> list[Group]:
    group_of = {buffer: [block] for buffer, block in lives.items() if buffer.kind is Kind.TENSOR}
    for index, call in enumerate(calls if in_place else ()):
        starts = (pointer.buffer for pointer in call.may_overwrite if not pointer.offset)
        spent = next((buffer for buffer in starts if buffer in group_of and lives[buffer].last == index), None)
        if spent and call.output.buffer in group_of:
            group_of[call.output.buffer] = group_of[spent]
            group_of[spent].append(lives[call.output.buffer])
    return [group for buffer, group in group_of.items() if group[0].buffer is buffer]


def _place(groups: Iterable[Group], fixed: Sequence[Block]) -> list[Block]:
    placed = list(fixed)
    for group in groups:
        alignment = _CACHE_LINE if max(block.buffer.bytes for block in group) >= 4 * _CACHE_LINE else 4
        barred = [
            (other.offset - block.buffer.bytes, other.end) for block in group for other in placed if block.meets(other)
        ]
        offset = 0
        for after, before in sorted(barred):
            if after < offset < before:
                offset = _round_up(before, alignment)
        placed += [replace(block, offset=offset) for block in group]
    return placed


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
