"""The cores that `Cpu=` names: their kernels, their compiler's flags, and the emulated board that runs their code."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from pipeline.backends.c.settings import Cpu


class Packing(StrEnum):
    """The family of microcontroller kernels that a folder's weights are packed for."""

    PLAIN = "plain"
    DSP = "dsp"
    HELIUM = "helium"


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    emulator: str
    packages: str
    """Debian's."""
    compile_flags: str = ""
    roomy_flags: str = ""
    """What lets a program of any size link."""

    @property
    def size(self) -> str:
        return self.compiler.removesuffix("gcc") + "size"


@dataclass(frozen=True)
class Board:
    toolchain: Toolchain
    machine: str
    """QEMU's arguments."""
    link_flags: str


@dataclass(frozen=True)
class Core:
    packing: Packing
    flags: str
    board: Board
    code_ratio: float = 1.0
    """The size of its kernels against a Cortex-M4's."""
    library_bytes: int = 800
    """memcpy and its like, the entry points' own code and, without an FPU, the routines for floats."""
    extra_stack_bytes: int = 0


_ARM = Toolchain("arm-none-eabi-gcc", "qemu-system-arm", "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm")
_RISCV = Toolchain(
    "riscv64-unknown-elf-gcc",
    "qemu-system-riscv32",
    "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc",
    "--specs=picolibc.specs",
    "-Wl,--defsym=__flash_size=0x10000000",
)


def _mps(machine: str, registers: int = 0x40028000, memory: int = 0x21000000) -> Board:
    """`registers` are the FPGA's, which hold the clocks. `memory` is the largest RAM, which holds the whole program."""
    placed = f"-Wl,--section-start=.vectors=0,-Ttext-segment={memory:#x}"
    return Board(_ARM, f"-M {machine} -icount shift=7", f"-DBOARD_FPGA={registers:#x} --specs=rdimon.specs {placed}")


_AN547 = _mps("mps3-an547", 0x49302000, 0x60000000)
_VIRT_MEMORY = {"flash": 0x80000000, "flash_size": 1 << 25, "ram": 0x82000000, "ram_size": 1 << 25, "stack_size": 65536}
_VIRT = Board(
    _RISCV,
    "-M virt -bios none -icount shift=0",
    "--oslib=semihost --crt0=semihost -Wl" + "".join(f",--defsym=__{key}={at:#x}" for key, at in _VIRT_MEMORY.items()),
)
_HARD = "-mthumb -mfloat-abi=hard"
_HELIUM = Core(Packing.HELIUM, f"-mcpu=cortex-m55 {_HARD}", _AN547, 1.1, extra_stack_bytes=64)
_M4 = Core(Packing.DSP, f"-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 {_HARD}", _mps("mps2-an386"))

CORES: Mapping[Cpu, Core] = {
    Cpu.ANY: _M4,
    Cpu.CORTEX_M0PLUS: Core(
        Packing.PLAIN, "-mcpu=cortex-m0plus -mthumb -mfloat-abi=soft", _mps("mps2-an385"), 1.25, 4600, 64
    ),
    Cpu.CORTEX_M3: Core(Packing.PLAIN, "-mcpu=cortex-m3 -mthumb -mfloat-abi=soft", _mps("mps2-an385"), 0.95, 2300, 32),
    Cpu.CORTEX_M4: _M4,
    Cpu.CORTEX_M7: Core(
        Packing.DSP, f"-mcpu=cortex-m7 -mfpu=fpv5-sp-d16 {_HARD}", _mps("mps2-an500", memory=0x60000000)
    ),
    Cpu.CORTEX_M33: Core(Packing.DSP, f"-mcpu=cortex-m33 -mfpu=fpv5-sp-d16 {_HARD}", _AN547),
    Cpu.CORTEX_M55: _HELIUM,
    Cpu.CORTEX_M85: _HELIUM,  # The same instructions. GCC 12 and QEMU 7 know only the M55 by name.
    Cpu.RISCV32: Core(Packing.PLAIN, "-march=rv32imac -mabi=ilp32", _VIRT, 1.25, 4000, 32),
}
