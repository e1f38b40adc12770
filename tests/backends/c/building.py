"""Writes and builds exported folders for each target."""

import subprocess

from pipeline.backends.base import Context
from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.sections import CExport

STRICT = "-Wall -Wextra -Werror -pedantic"
SANITIZERS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"


def export(folder, plan, examples=(), labels=(), **keys):
    folder.mkdir(exist_ok=True)
    CExport(**keys).write(plan, Context(labels=tuple(labels), examples=tuple(examples)), folder)
    return folder


def call(*command, cwd=None, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def make(folder, flags, *more):
    return call("make", "-B", f"CFLAGS={STRICT} {flags}", *more, cwd=folder).stdout


def needs_core(program, cpu):
    """Skips the test without this core's cross-compiler and emulator."""
    tools = CORES[cpu].board.toolchain
    program(tools.compiler), program(tools.emulator)
