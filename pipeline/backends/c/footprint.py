"""RAM, flash and MACs, known before anything is built. Code and stack are those of a Cortex-M4 with GCC at -O2."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.backends.c.arena import Arena
from pipeline.backends.c.frontend import ExportedFrontEnd
from pipeline.backends.c.schedule.calls import Call, Data, Fields, Schedule, Struct
from pipeline.backends.c.schedule.views import Buffer, Kind
from pipeline.backends.c.settings import Rescaling


@dataclass(frozen=True)
class Kernel:
    """One file of kernels/. The sizes are upper bounds, which the tests hold against the compiler's."""

    functions: tuple[str, ...]
    code_bytes: int
    stack_bytes: int
    needs: tuple[str, ...] = ()
    float_bytes: int = 0
    """The code that floating-point rescaling adds."""

    def code(self, mode: Rescaling) -> int:
        return self.code_bytes + (self.float_bytes if mode is Rescaling.FLOATING_POINT else 0)


KERNELS: Mapping[str, Kernel] = {
    "q_conv.c": Kernel(("q_conv",), 740, 200),
    "q_dense.c": Kernel(("q_dense",), 1700, 256, float_bytes=560),
    "q_dense_wide.c": Kernel(("q_dense_wide",), 580, 128, ("q_finish.c",)),
    "q_depthwise.c": Kernel(("q_depthwise",), 580, 176, float_bytes=250),
    "q_depthwise_wide.c": Kernel(("q_depthwise_wide",), 440, 264, ("q_finish.c",)),
    "q_max_pool.c": Kernel(("q_max_pool",), 720, 168),
    "q_average_pool.c": Kernel(("q_average_pool",), 720, 112, ("q_finish.c",), float_bytes=70),
    "q_combine.c": Kernel(("q_combine",), 650, 112, ("q_finish.c",), float_bytes=150),
    "q_gate.c": Kernel(("q_gate",), 440, 88, ("q_finish.c",), float_bytes=70),
    "q_table.c": Kernel(("q_table",), 390, 72),
    "q_copy.c": Kernel(("q_copy",), 380, 136),
    "q_convert.c": Kernel(("q_quantize", "q_split", "q_dequantize", "q_flip_sign"), 800, 24),
    "q_float.c": Kernel(
        ("q_float_binary", "q_float_unary", "q_float_reduce", "q_softmax", "q_float_function"), 1880, 72
    ),
    "q_recurrent.c": Kernel(("q_recurrent",), 1760, 216),
    "q_float_recurrent.c": Kernel(("q_float_recurrent",), 1240, 176, ("q_float.c",)),
    "q_float_conv.c": Kernel(("q_float_conv",), 1400, 200),
    "q_product.c": Kernel(("q_product",), 520, 112, ("q_finish.c",)),
    "q_integer_softmax.c": Kernel(("q_integer_softmax",), 460, 96, ("q_finish.c",)),
    "q_normalize.c": Kernel(("q_normalize",), 560, 96, ("q_finish.c",)),
    "q_resample.c": Kernel(("q_resample",), 540, 136, ("q_finish.c",)),
    "q_gather.c": Kernel(("q_gather",), 220, 48),
    "q_extreme.c": Kernel(("q_extreme",), 290, 72),
    "q_leaky.c": Kernel(("q_leaky",), 140, 56, ("q_finish.c",)),
    "q_finish.c": Kernel(("q_finish",), 260, 24, float_bytes=50),
}
_FILE_OF = {function: name for name, kernel in KERNELS.items() for function in kernel.functions}
_LIBRARY_BYTES = 800
"""memcpy, memmove and memset, and the entry points' own code."""
_CALL_BYTES = 32
_ENTRY_STACK_BYTES = 96
_ARRAY_SLACK = 4
"""Q_SLACK without vector instructions."""
_FLOAT_KERNELS = [name for file, kernel in KERNELS.items() if file.startswith("q_float") for name in kernel.functions]


def kernel_files(calls: list[Call]) -> list[str]:
    files = {name for call in calls for name in _files(call)}
    return sorted(files | {need for name in files for need in KERNELS[name].needs})


def has_pool(call: Call) -> bool:
    return call.layer.fields.get("pool") is not None


def _files(call: Call) -> list[str]:
    """The kernel files on the stack during this call, outermost first."""
    functions = (call.kernel, call.band_kernel, "q_max_pool" if has_pool(call) else "")
    return [_FILE_OF[function] for function in functions if function]


def _stack_bytes(call: Call) -> int:
    outer, *inner = (KERNELS[name] for name in _files(call))
    depths = [each.stack_bytes + sum(KERNELS[need].stack_bytes for need in each.needs) for each in (outer, *inner)]
    return depths[0] + max(depths[1:], default=0)


def measure(
    schedule: Schedule, arena: Arena, front_end: ExportedFrontEnd, mode: Rescaling, initial_bytes: int = 0
) -> dict[str, Any]:
    """The JSON values of footprint.json."""
    calls = schedule.calls
    ports = {kind: sum(port.bytes for port in schedule.ports if port.kind is kind) for kind in Kind}
    ram = {
        "arena": arena.tensor_bytes,
        "scratch": arena.bytes - arena.tensor_bytes,
        "input": 0 if front_end.chain else ports[Kind.INPUT],  # A chain holds them itself.
        "output": 0 if front_end.chain else ports[Kind.OUTPUT],
        "front_end": front_end.ram_bytes,
        "stack": max(_ENTRY_STACK_BYTES + max(map(_stack_bytes, calls)), front_end.stack_bytes),
    }
    constants = _constant_bytes(calls)
    code = sum(KERNELS[name].code(mode) for name in kernel_files(calls)) + _LIBRARY_BYTES + _CALL_BYTES * len(calls)
    flash = {
        "weights": sum(each["weights"] for each in constants),
        "tables": sum(each["tables"] for each in constants) + initial_bytes,
        "code": code,
        "front_end": front_end.flash_bytes,
    }
    return {
        "macs": sum(call.macs for call in calls),
        "arena_bytes": ram["arena"],
        "scratch_bytes": ram["scratch"],
        "ram_bytes": sum(ram.values()),
        "ram": ram,
        "flash_bytes": sum(flash.values()),
        "flash": flash,
        "front_end": {
            "reads_audio": front_end.reads_audio,
            "fixed_point": front_end.fixed_point,
            "exported": list(front_end.exported),
            "left_out": list(front_end.left_out),
            "whole_clip": list(front_end.whole_clip),
            "stream_bytes": front_end.stream_ram_bytes,
            "stack_bytes": front_end.stack_bytes,
        },
        **({"chain": front_end.chain} if front_end.chain else {}),
        "float_steps": list(dict.fromkeys(call.name for call in calls if call.kernel in _FLOAT_KERNELS)),
        "steps": [
            {
                "name": call.name,
                "kernel": call.band_kernel or call.kernel,
                "macs": call.macs,
                "flash_bytes": own.total(),
            }
            for call, own in zip(calls, constants, strict=True)
        ],
        "arena": [
            {"name": block.buffer.name, "kind": block.buffer.kind.value, "offset": block.offset}
            | {"bytes": block.buffer.bytes, "first": block.first, "last": block.last}
            for block in sorted(arena.blocks, key=lambda block: (block.first, block.offset))
        ],
    }


def _constant_bytes(calls: list[Call]) -> list[Counter[str]]:
    """For each call, the weights and tables that it is the first to use."""
    seen, counts = set[Buffer](), []
    for call in calls:
        fresh = dict.fromkeys(pointer.buffer for pointer in call.inputs if pointer.buffer not in seen)
        seen.update(fresh)
        operands = {str(i): Data(each.values, True) for i, each in enumerate(fresh) if each.values is not None}
        counts.append(Counter[str]())
        for part, size in _sizes({"layer": call.layer, **operands}):
            counts[-1][part] += size
    return counts


def _sizes(fields: Fields) -> Iterator[tuple[str, int]]:
    for value in fields.values():
        if isinstance(value, Mapping):
            yield from _sizes(value)
            continue
        yield "tables", 4
        if isinstance(value, Struct):
            yield from _sizes(value.fields)
            yield "tables", 12  # Members that are left at zero.
        elif isinstance(value, Data):
            size = value.values.nbytes + _ARRAY_SLACK * value.values.itemsize + 3
            yield "weights" if value.is_weights else "tables", size
