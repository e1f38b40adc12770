"""Writes and builds exported folders for each target."""

import subprocess
from pathlib import Path

from pipeline.backends.base import Context
from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.sections import CExport

STRICT = "-Wall -Wextra -Werror -pedantic"
SANITIZERS = "-g -fsanitize=address,undefined -fno-sanitize-recover=all"
CORTEX_M4 = "-mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard"
STARTUP = Path(__file__).with_name("cortex_m_startup.c")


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


def on_cortex_m4(folder, *arguments):
    """Builds model_run for the MPS2 board and runs it under QEMU, which lends it this computer's files."""
    link = f"LDFLAGS={STARTUP} --specs=rdimon.specs -Wl,--section-start=.vectors=0"
    make(folder, f"-O2 {CORTEX_M4}", "CC=arm-none-eabi-gcc", link)
    return run_on_board(folder, *arguments)


def run_on_board(folder, *arguments):
    semihosting = ",".join(["enable=on,target=native", *(f"arg={each}" for each in ("model_run", *arguments))])
    board = ["-M", "mps2-an386", "-nographic", "-monitor", "none", "-serial", "none", "-nic", "none"]
    return call(
        "qemu-system-arm", *board, "-semihosting-config", semihosting, "-kernel", "model_run", cwd=folder
    ).stdout


def needs_core(program, cpu):
    """Skips the test without this core's cross-compiler and emulator."""
    tools = CORES[cpu].board.toolchain
    program(tools.compiler), program(tools.emulator)
