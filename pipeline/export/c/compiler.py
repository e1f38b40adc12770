"""Builds an exported folder with the host's C compiler, as its Makefile does."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import ModelError
from pipeline.export.c.folder import COMPILER_FLAGS

_SECONDS = 1800
_PROBE = "#include <stdio.h>\nint main(void) { return 0; }\n"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    """With its flags."""

    def build(self, folder: Path, binary: Path, flags: Sequence[str] = ()) -> None:
        sources = sorted(path.name for path in folder.glob("*.c"))
        done = _run([*self.command, *flags, *sources, "-lm", "-o", str(binary.resolve())], folder)
        if done.returncode:
            raise ModelError(f"{self.command[0]} cannot build the C export:\n{done.stderr[-2000:]}")

    def version(self) -> str:
        return _run([self.command[0], "--version"]).stdout.partition("\n")[0] or self.command[0]


def find_compiler(scratch: Path) -> Compiler | None:
    """`$CC`, else the first usual name, provided that what it builds runs here."""
    source, binary = scratch.resolve() / "probe.c", scratch.resolve() / "probe"
    source.write_text(_PROBE)
    named = shlex.split(os.environ.get("CC", ""))
    for name, *options in [named] if named else [["cc"], ["gcc"], ["clang"]]:
        for target in (["-march=native"], []) if (path := shutil.which(name)) else ():
            command = (str(Path(path or name).absolute()), *options, *COMPILER_FLAGS, "-O2", *target)
            if not _run([*command, str(source), "-o", str(binary)]).returncode and not _run([str(binary)]).returncode:
                return Compiler(command)
    return None


def _run(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
