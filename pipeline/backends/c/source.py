"""A schedule as C: the constants that describe each layer, and the calls that run them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.backends.c import syntax
from pipeline.backends.c.arena import Arena, SecondEntry
from pipeline.backends.c.schedule.calls import Call, Data, Fields, Schedule, Struct
from pipeline.backends.c.schedule.views import Buffer, Kind, Pointer


@dataclass(frozen=True)
class Step:
    call: Call
    definitions: tuple[str, ...]
    statement: str
    whole_output: str
    """The address of the buffer that the call writes to."""


def port_names(schedule: Schedule) -> dict[Buffer, str]:
    """`input` and `output`, numbered where there are several. Users' names appear only in comments."""
    names: dict[Buffer, str] = {}
    for kind in (Kind.INPUT, Kind.OUTPUT):
        buffers = [buffer for buffer in schedule.ports if buffer.kind is kind]
        names |= {buffer: f"{kind}{index if len(buffers) > 1 else ''}" for index, buffer in enumerate(buffers)}
    return names


def write_steps(schedule: Schedule, arena: Arena, second: SecondEntry) -> tuple[list[Step], list[str]]:
    """The steps, and the statements of the second entry, which shares their definitions."""
    writer = _Writer(port_names(schedule), arena.offsets)
    steps = [writer.step(f"step{index}", call) for index, call in enumerate(schedule.calls)]
    writer.offsets, writer.defines = second.arena.offsets, False
    return steps, [writer.step(f"step{index}", call).statement for index, call in second.calls.items()]


class _Writer:
    def __init__(self, names: dict[Buffer, str], offsets: Mapping[Buffer, int]) -> None:
        self.names, self.offsets = names, offsets
        self.definitions: list[str] = []
        self.defines = True

    def step(self, name: str, call: Call) -> Step:
        self.definitions = []
        pointers = [*call.inputs, call.output, *([Pointer(call.scratch)] if call.scratch else [])]
        addresses = [self._address(f"{name}_operand{index}", pointer) for index, pointer in enumerate(pointers)]
        if call.tiled:
            self.definitions.append("#if Q_TILES")
            self._value(name, call.tiled.layer)
            self.definitions.append("#else")
        layer, band_kernel = self._value(name, call.layer), call.band_kernel
        if call.tiled:
            self.definitions.append("#endif")
            band_kernel = f"Q_EITHER({call.tiled.band_kernel}, {band_kernel})"
        statement = f"{call.kernel}({', '.join(filter(None, [layer, band_kernel, *addresses]))});"
        return Step(call, tuple(self.definitions), statement, self._address(name, Pointer(call.output.buffer)))

    def _address(self, name: str, pointer: Pointer) -> str:
        buffer = pointer.buffer
        if buffer in self.offsets:
            return f"memory + {self.offsets[buffer] + pointer.offset}"
        if buffer.values is not None and buffer not in self.names:
            self.names[buffer] = self._value(name, Data(buffer.values))
        if not pointer.offset:
            return self.names[buffer]
        return f"({'' if buffer.kind is Kind.OUTPUT else 'const '}uint8_t *){self.names[buffer]} + {pointer.offset}"

    def _value(self, name: str, value: int | float | str | Data | Struct | Fields) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, int | float | np.generic):
            return syntax.number(value.item() if isinstance(value, np.generic) else value)
        if isinstance(value, Struct) and not self.defines:
            return f"&{name}"
        if isinstance(value, Data):
            self.definitions.append(_array(name, value))
            return name
        if isinstance(value, Struct):
            members = syntax.wrapped(self._members(name, "", value.fields))
            self.definitions.append(f"static const {value.type} {name} = {members};")
            return f"&{name}"
        raise TypeError(name)

    def _members(self, name: str, path: str, fields: Fields) -> list[str]:
        members = []
        for key, value in fields.items():
            if isinstance(value, Mapping):
                members += self._members(f"{name}_{key}", f"{path}.{key}", value)
            elif value is not None:
                members.append(f"{path}.{key} = {self._value(f'{name}_{key}', value)}")
        return members


def _array(name: str, data: Data) -> str:
    plain = syntax.array(name, data.values)
    if data.if_flipped is None:
        return plain
    return f"#if Q_INPUT_FLIP\n{syntax.array(name, data.if_flipped)}\n#else\n{plain}\n#endif"
