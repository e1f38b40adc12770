"""The code, libraries and CPU that a run's bytes depend on. Each is looked up once in a process."""

import platform
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import pipeline
from pipeline.engine.digest import digest, file_digest
from pipeline.engine.outputs.origin import code_hash, source_url
from pipeline.recipe.sections.registry import Role, section_types

_OPTIONAL = ("ai-edge-litert", "ethos-u-vela", "ncnn", "openvino", "pnnx", "tflite-micro", "tract")


def code_digest() -> str:
    """Changes with any edit of Quantini or of a loaded plug-in, and with the libraries and the CPU."""
    modules = {kind.__module__ for role in Role for kind in section_types(role).values()}
    plugins = sorted(name for name in modules if name.partition(".")[0] != "pipeline")
    return digest(_own_digest(), [_module_digest(name) for name in plugins])


@cache
def versions() -> dict[str, str]:
    """Python, Quantini, and every installed distribution that Quantini needs, directly or not."""
    found: dict[str, str] = {}
    waiting = ["quantini"]
    while waiting:
        name = waiting.pop()
        if name not in found:
            with suppress(metadata.PackageNotFoundError):
                found[name], needed = _read_metadata(name)
                waiting += needed
    found.pop("quantini", None)
    return {"python": platform.python_version(), "quantini": pipeline.__version__} | dict(sorted(found.items()))


@cache
def optional_versions() -> dict[str, str]:
    """The installed runtimes and converters that an export or a verification may call on."""
    found = {}
    for name in _OPTIONAL:
        with suppress(metadata.PackageNotFoundError):
            found[name] = _read_metadata(name)[0]
    return found


def origin() -> dict[str, str]:
    return {"quantini code": code_hash(), "quantini source": source_url()}


def requirements() -> str:
    """For `pip install -r`. Quantini goes by its URL: an index that knows the name would have someone else's code."""
    lines = [
        f"# Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        f"# Quantini {pipeline.__version__}, whose code has the hash {code_hash()}",
        f"quantini @ {source_url()}" if source_url() else "# Its source is unknown: install it from your own copy.",
        *(f"{name}=={version}" for name, version in versions().items() if name not in ("python", "quantini")),
    ]
    return "".join(f"{line}\n" for line in lines)


@cache
def cpu_features() -> tuple[str, ...]:
    """The instruction sets by which libraries choose their kernels."""
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                vector = r"\b(?:s?sse|avx|amx|fma|f16c|neon|asimd|sve|sme(?!p)|i8mm|bf16|fphp)\w*"
                return tuple(sorted(re.findall(vector, line)))
    from numpy._core import _multiarray_umath  # type: ignore[attr-defined,unused-ignore]

    return tuple(sorted(name.lower() for name, present in _multiarray_umath.__cpu_features__.items() if present))


@cache
def _own_digest() -> str:
    return digest(code_hash(), versions(), platform.machine(), cpu_features())


@cache
def _module_digest(name: str) -> str:
    file = getattr(sys.modules.get(name), "__file__", None)
    if file and Path(file).is_file():
        return file_digest(Path(file))
    # Code typed into a notebook has no file, so its results are trusted in this process only.
    import secrets

    return secrets.token_hex()


def _read_metadata(name: str) -> tuple[str, list[str]]:
    """A distribution's version and needs. The email parser behind `metadata.requires` takes five times as long."""
    distribution = metadata.distribution(name)
    headers = (distribution.read_text("METADATA") or "").partition("\n\n")[0]
    version = re.search(r"^Version: *(\S+)", headers, re.MULTILINE)
    needs = re.findall(r"^Requires-Dist: *([\w.-]+)(?!.*\bextra *==)", headers, re.MULTILINE)
    return version[1] if version else distribution.version, [re.sub(r"[-_.]+", "-", each).lower() for each in needs]
