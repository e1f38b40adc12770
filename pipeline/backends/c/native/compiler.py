"""Builds an exported folder with the host's C compiler, as its Makefile does."""

import os
import platform
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.backends.c.folder import COMPILER_FLAGS
from pipeline.support.errors import ModelError
from pipeline.support.process import run_program

_SECONDS = 1800
_PROBE = "#include <stdio.h>\nint main(void) { return 0; }\n"
_USUAL = ("cc", "gcc", "clang")
_SAME_MACHINE = {"amd64": "x86_64", "arm64": "aarch64"}
_FIX = "mend that, as by making room in the temporary folder (TMPDIR), or name a working compiler in CC"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    """With its flags."""

    def build(self, folder: Path, binary: Path, flags: Sequence[str] = ()) -> None:
        sources = sorted(path.name for path in folder.glob("*.c"))
        done = run_program([*self.command, *flags, *sources, "-lm", "-o", str(binary.resolve())], _SECONDS, folder)
        if done.returncode:
            raise ModelError(f"{self.command[0]} cannot build the C export: {done.stderr}", fix=_FIX)

    def version(self) -> str:
        return run_program([self.command[0], "--version"], _SECONDS).stdout.partition("\n")[0] or self.command[0]


def find_compiler(scratch: Path) -> Compiler | None:
    """`$CC`, else the first usual name that works. None only if no compiler for this machine is installed.

    Firmware projects often set CC to their cross-compiler, which is then passed over.
    """
    named = shlex.split(os.environ.get("CC", ""))
    candidates = [named] if named else []
    if not named or _builds_for_another_machine(named):
        candidates = [[name] for name in _USUAL]
    faults = []
    for name, *options in candidates:
        for target in (["-march=native"], []) if (path := shutil.which(name)) else ():
            command = (str(Path(path or name).absolute()), *options, *COMPILER_FLAGS, "-O2", *target)
            if not (fault := _probe(command, scratch.resolve())):
                return Compiler(command)
            faults += [] if target else [fault]
    if faults:
        raise ModelError(f"the C export cannot be checked: {faults[0]}", fix=_FIX)
    return None


def _builds_for_another_machine(command: Sequence[str]) -> bool:
    """GCC and Clang print a triple such as arm-none-eabi."""
    done = run_program([*command, "-dumpmachine"], _SECONDS)
    machine, *system = done.stdout.strip().lower().split("-")
    machines = {_SAME_MACHINE.get(each, each) for each in (machine, platform.machine().lower())}
    foreign_system = "none" in system or ("mingw32" in system and platform.system() != "Windows")
    return not done.returncode and bool(system) and (len(machines) > 1 or foreign_system)


def _probe(command: Sequence[str], scratch: Path) -> str:
    """Why an empty program cannot be built and run; nothing if it can."""
    source, binary = scratch / "probe.c", scratch / "probe"
    try:
        source.write_text(_PROBE)
    except OSError as error:
        return f"cannot write to {scratch}: {error.strerror}"
    if (done := run_program([*command, str(source), "-o", str(binary)], _SECONDS)).returncode:
        return f"{command[0]} cannot build an empty program: {done.stderr}"
    if (done := run_program([str(binary)], _SECONDS)).returncode:
        return f"what {command[0]} builds in {scratch} does not run: {done.stderr}"
    return ""
