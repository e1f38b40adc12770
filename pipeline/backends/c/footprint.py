"""RAM, flash and MACs, known before anything is built. Code and stack are estimates for GCC at -O2."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pipeline.backends.c.arena import Arena
from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.frontend import ExportedFrontEnd
from pipeline.backends.c.schedule.calls import Call, Data, Fields, Schedule, Struct
from pipeline.backends.c.schedule.views import Buffer, Kind
from pipeline.backends.c.settings import CSettings, Rescaling


class Feature(StrEnum):
    """Code that q_config.h leaves out unless some layer needs it."""

    LEFT_SHIFTS = "left_shifts"
    WIDE_CONVS = "wide_convs"
    FOUR_BITS = "four_bits"


@dataclass(frozen=True)
class Kernel:
    """One file of kernels/. The sizes are upper bounds for a Cortex-M4, which the tests hold against the compiler's."""

    functions: tuple[str, ...]
    code_bytes: int
    stack_bytes: int
    needs: tuple[str, ...] = ()
    float_bytes: int = 0
    """The code that floating-point rescaling adds."""
    wide_bytes: int = 0
    """The code that convolutions with a 16-bit side add."""

    def code(self, mode: Rescaling, *, wide: bool) -> int:
        return self.code_bytes + self.float_bytes * (mode is Rescaling.FLOATING_POINT) + self.wide_bytes * wide


_SUMS = ("q_sums.c", "q_finish.c")
KERNELS: Mapping[str, Kernel] = {
    "q_conv.c": Kernel(("q_conv",), 860, 200, wide_bytes=60),
    "q_dense.c": Kernel(("q_dense",), 1700, 256, float_bytes=560),
    "q_dense_wide.c": Kernel(("q_dense_wide",), 580, 128, ("q_finish.c",)),
    "q_depthwise.c": Kernel(("q_depthwise",), 580, 176, float_bytes=250),
    "q_depthwise_wide.c": Kernel(("q_depthwise_wide",), 440, 264, ("q_finish.c",)),
    "q_tiled_dense.c": Kernel(("q_tiled_dense",), 1900, 200, _SUMS, wide_bytes=300),
    "q_tiled_depthwise.c": Kernel(("q_tiled_depthwise",), 530, 176, _SUMS, wide_bytes=150),
    "q_folded_dense.c": Kernel(("q_folded_dense",), 1720, 168),
    "q_sliding_depthwise.c": Kernel(("q_sliding_depthwise",), 820, 112, _SUMS),
    "q_sums.c": Kernel(("q_finish_sums", "q_total_sums", "q_unpack"), 570, 72, float_bytes=170, wide_bytes=320),
    "q_max_pool.c": Kernel(("q_max_pool",), 840, 192),
    "q_average_pool.c": Kernel(("q_average_pool",), 990, 128, ("q_finish.c",), float_bytes=240),
    "q_combine.c": Kernel(("q_combine",), 1130, 112, ("q_finish.c",), float_bytes=-400),
    "q_gate.c": Kernel(("q_gate",), 430, 88, ("q_finish.c",), float_bytes=80),
    "q_table.c": Kernel(("q_table",), 390, 72),
    "q_copy.c": Kernel(("q_copy",), 580, 168),
    "q_convert.c": Kernel(("q_quantize", "q_split", "q_dequantize", "q_flip_sign"), 1160, 32),
    "q_float.c": Kernel(
        ("q_float_binary", "q_float_unary", "q_float_reduce", "q_softmax", "q_float_function"), 1880, 72
    ),
    "q_recurrent.c": Kernel(("q_recurrent",), 2040, 232),
    "q_float_recurrent.c": Kernel(("q_float_recurrent",), 1240, 176, ("q_float.c",)),
    "q_float_conv.c": Kernel(("q_float_conv",), 1400, 200),
    "q_product.c": Kernel(("q_product",), 520, 112, ("q_finish.c",)),
    "q_integer_softmax.c": Kernel(("q_integer_softmax",), 460, 96, ("q_finish.c",)),
    "q_normalize.c": Kernel(("q_normalize",), 560, 96, ("q_finish.c",)),
    "q_resample.c": Kernel(("q_resample",), 540, 136, ("q_finish.c",)),
    "q_gather.c": Kernel(("q_gather",), 220, 48),
    "q_extreme.c": Kernel(("q_extreme",), 290, 72),
    "q_leaky.c": Kernel(("q_leaky",), 140, 56, ("q_finish.c",)),
    "q_finish.c": Kernel(("q_finish",), 270, 16),
}
_FILE_OF = {function: name for name, kernel in KERNELS.items() for function in kernel.functions}
_CALL_BYTES = 32
_ENTRY_STACK_BYTES = 96
_ARRAY_SLACK = 4
"""Q_SLACK without vector instructions."""
_FLOAT_KERNELS = [name for file, kernel in KERNELS.items() if file.startswith("q_float") for name in kernel.functions]


def kernel_files(calls: list[Call]) -> list[str]:
    files = {name for call in calls for name in _files(call)}
    return sorted(files | {need for name in files for need in KERNELS[name].needs})


def features(calls: list[Call]) -> set[Feature]:
    found = set()
    for call in calls:
        fields: Any = call.layer.fields
        requantize, tiling = fields.get("requantize", {}), fields.get("tiling")
        needs = {
            Feature.LEFT_SHIFTS: call.kernel in ("q_conv", "q_combine") and requantize["left_shift"],
            Feature.WIDE_CONVS: call.kernel == "q_conv" and 2 in (fields["type"], requantize["type"]),
            Feature.FOUR_BITS: tiling and tiling.fields["four_bits"],
        }
        found |= {feature for feature, needed in needs.items() if needed}
    return found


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
    schedule: Schedule, arena: Arena, front_end: ExportedFrontEnd, section: CSettings, initial_bytes: int = 0
) -> dict[str, Any]:
    """The JSON values of footprint.json."""
    calls, core = [call.tiled or call for call in schedule.calls], CORES[section.cpu]
    wide = Feature.WIDE_CONVS in features(calls)
    kernels = sum(KERNELS[name].code(section.rescaling, wide=wide) for name in kernel_files(calls))
    ports = {kind: sum(port.bytes for port in schedule.ports if port.kind is kind) for kind in Kind}
    ram = {
        "arena": arena.tensor_bytes,
        "scratch": arena.bytes - arena.tensor_bytes,
        "input": 0 if front_end.chain else ports[Kind.INPUT],  # A chain holds them itself.
        "output": 0 if front_end.chain else ports[Kind.OUTPUT],
        "front_end": front_end.ram_bytes,
        "stack": max(
            _ENTRY_STACK_BYTES + core.extra_stack_bytes + max(map(_stack_bytes, calls)), front_end.stack_bytes
        ),
    }
    constants = _constant_bytes(calls)
    code = round(kernels * core.code_ratio) + core.library_bytes + _CALL_BYTES * len(calls)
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
