"""Cross-compiles C for a core, and runs it on an emulated board that counts instructions."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.backends.c.device.cores import Core
from pipeline.support.errors import ModelError
from pipeline.support.process import run_program

HERE = Path(__file__).resolve().parent
_SECONDS = 1800
_QUIET = ("-nographic", "-monitor", "none", "-serial", "none", "-nic", "none")
_SEMIHOSTING = ("-chardev", "stdio,id=host", "-semihosting-config", "enable=on,target=native,chardev=host")


def missing_tools(core: Core) -> list[str]:
    tools = core.board.toolchain
    return [name for name in (tools.compiler, tools.size, tools.emulator) if not shutil.which(name)]


@dataclass(frozen=True)
class Emulator:
    core: Core
    work: Path
    """An existing folder, for objects and programs."""
    flags: Sequence[str] = ("-O2",)

    def compile(self, sources: Iterable[Path], *flags: str) -> list[Path]:
        """An object of the same name is replaced."""
        paths = [path.resolve() for path in sources]
        self._gcc(*self.flags, *flags, "-c", *paths)
        return [self.work.resolve() / f"{path.stem}.o" for path in paths]

    def run(self, inputs: Sequence[Path], folder: Path, *flags: str) -> dict[str, list[str]]:
        """Links sources or objects with board.h's functions, and runs them in `folder`, whose headers they may include.

        The program prints a name and a value on each line. The result lists the values by name.
        """
        board, program = self.core.board, self.work.resolve() / "program.elf"
        includes = (f"-I{HERE}", f"-I{folder.resolve()}")
        sources = (HERE / "board.c", *(path.resolve() for path in inputs))
        self._gcc("-O2", *includes, *flags, *board.link_flags.split(), *sources, "-lm", "-o", program)
        command = (board.toolchain.emulator, *board.machine.split(), *_QUIET, *_SEMIHOSTING, "-kernel", str(program))
        values = defaultdict(list)
        for line in self._call(*command, folder=folder).splitlines():
            name, _, value = line.partition(" ")
            values[name].append(value)
        return dict(values)

    def flash_bytes(self, objects: Sequence[Path], entries: Sequence[str]) -> int:
        """These functions and all that they reach, library routines included."""
        roots = ",".join([f"-Wl,--gc-sections,--entry={entries[0]}", *(f"--undefined={name}" for name in entries)])
        self._gcc(
            "-nostartfiles", roots, *self.core.board.toolchain.roomy_flags.split(), *objects, "-lm", "-o", "bare.elf"
        )
        code, data = self._call(self.core.board.toolchain.size, "bare.elf").splitlines()[1].split()[:2]
        return int(code) + int(data)

    def _gcc(self, *arguments: str | Path) -> None:
        tools = self.core.board.toolchain
        target = (*self.core.flags.split(), *tools.compile_flags.split())
        self._call(tools.compiler, *target, "-ffp-contract=off", "-ffunction-sections", "-fdata-sections", *arguments)

    def _call(self, *command: str | Path, folder: Path | None = None) -> str:
        done = run_program([str(each) for each in command], _SECONDS, folder or self.work)
        if done.returncode:
            fix = f"check these packages, or their like: {self.core.board.toolchain.packages}"
            raise ModelError(f"{command[0]} failed: {done.stdout[-200:]}{done.stderr}", fix=fix)
        return done.stdout
