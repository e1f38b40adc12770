"""Exports a list of steps, builds it under the sanitizers, and runs it beside the Python steps."""

import subprocess
from pathlib import Path

import numpy as np

from pipeline.backends.base import FrontEnd
from pipeline.backends.c.frontend import export_front_end
from pipeline.recipe.spec import Spec
from tests.data.transforms.helpers import run

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-Wshadow"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


class RefusedError(Exception):
    """The C front end returned a status other than 0."""


def export(
    steps,
    *,
    rate=16000,
    samples=None,
    channels=1,
    prefix="t",
    model_input=None,
    encoding=None,
    fixed_point=False,
    **options,
):
    source = spec = Spec((1, samples, channels), "float32", rate, "HWC")
    for step in steps:
        spec = step.output_spec(spec)
    named = tuple((f"sp.Transformation-{number}", step) for number, step in enumerate(steps, 1))
    return export_front_end(
        FrontEnd(source, named, **options),
        model_input or Spec(spec.shape),
        prefix,
        encoding=encoding,
        fixed_point=fixed_point,
    )


def write(exported, folder):
    for name, text in exported.files.items():
        (folder / name).write_text(text)
    return next(folder / name for name in exported.files if name.endswith(".c"))


def cortex_m4_bytes(program, folder, exported, last_entry):
    """Its code, static RAM and stack, with every entry point linked."""
    source, image = write(exported, folder), folder / "image.elf"
    entries = [f"-Wl,-u,t_frontend_{entry}" for entry in ("run_f32", "message", "reset", "push", last_entry)]
    link = ["-nostartfiles", "--specs=nosys.specs", "-Wl,--gc-sections,-e,t_frontend_run", *entries, "-lm"]
    command = [program("arm-none-eabi-gcc"), *STRICT, *CORTEX_M4, "-fstack-usage", source, *link, "-o", image]
    subprocess.run(command, check=True, cwd=folder, timeout=300)

    sizes = subprocess.check_output([program("arm-none-eabi-size"), image], text=True).splitlines()[1].split()
    code = int(sizes[0]) + int(sizes[1]) - exported.table_bytes
    frames = sorted(int(line.split()[1]) for line in next(folder.glob("*.su")).read_text().splitlines())
    return code, int(sizes[1]) + int(sizes[2]), sum(frames[-4:])


class Built:
    def __init__(self, compiler, folder, steps, *, rate=16000, channels_last=False, sample_scale=1.0, **options):
        self.steps, self.rate, self.channels_last, self.scale = steps, rate, channels_last, sample_scale
        self.exported = export(steps, rate=rate, channels_last=channels_last, sample_scale=sample_scale, **options)
        self.program = folder / "driver"
        sources = [write(self.exported, folder), Path(__file__).with_name("driver.c")]
        stream = ["-DHAS_STREAM"] if self.exported.stream_ram_bytes else []
        self.dtype = options["encoding"].dtype if options.get("encoding") else "float32"
        stream += [f"-DINTEGER={self.dtype}_t"] * self.exported.quantizes
        command = [compiler, *STRICT, *SANITIZERS, *stream, f"-I{folder}", *sources, "-lm", "-o", self.program]
        subprocess.run(command, check=True, timeout=300)

    def python(self, samples, rate=None, steps=None):
        frame = run(samples[None, :, None] * np.float32(self.scale), *(steps or self.steps), rate=rate or self.rate)
        return frame if self.channels_last else frame.transpose(2, 0, 1)

    def c(self, samples, mode="pcm", rate=None, block=0):
        """The features; `self.counts` then holds the numbers that the driver printed."""
        raw = samples if mode == "float" else (samples * 32768).astype(np.int16)
        command = [self.program, mode, str(self.rate if rate is None else rate), str(block)]
        environment = {"ASAN_OPTIONS": "detect_leaks=0"}  # Nothing allocates, and the leak check needs ptrace.
        done = subprocess.run(command, input=raw.tobytes(), capture_output=True, timeout=300, env=environment)
        if done.returncode > 10:
            raise RefusedError(done.stdout.decode())
        assert done.returncode == 0, done.stderr.decode()
        self.counts = [int(word) for word in done.stderr.split()]
        return np.frombuffer(done.stdout, self.dtype)
