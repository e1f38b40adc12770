"""`manifest.json`: what went into a run and what came out, by hash, so that another run can be held against it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.engine.outputs.folder import recover
from pipeline.support.formats import Format, from_json, to_json

MANIFEST = Format("manifest.json", 1)

_ABSENT = "absent"
_HASHED_PARTS = ("model", "data", "output")


@dataclass(frozen=True)
class DataRecord:
    seed: int | None
    counts: Mapping[str, int]
    calibration_set: str
    scoring_set: str
    calibration: Mapping[str, str]
    """The hash of each calibration sample, by name, in the order of use."""
    scored: Mapping[str, str]


@dataclass(frozen=True)
class Manifest:
    recipe: Mapping[str, Mapping[str, Any]]
    """Every section's keys, with variables expanded and defaults filled in."""
    model: Mapping[str, str]
    """The SHA-256 of each cell's file, by section, and under `network` of the joined model with its weights."""
    data: DataRecord
    outputs: Mapping[str, str]
    """The SHA-256 of each export's files and of the stored plan, by their path from the run's folder."""
    versions: Mapping[str, str]
    cpu: Mapping[str, Any]

    @property
    def release(self) -> str:
        return self.versions.get("quantini", "")

    def to_json(self) -> dict[str, Any]:
        return {"format": MANIFEST.version} | dict(to_json(Manifest, self))


@dataclass(frozen=True)
class Difference:
    part: str
    """recipe, model, data, output, version or cpu."""
    name: str
    before: Any
    after: Any

    @property
    def in_bytes(self) -> bool:
        """Whether content differs. The other differences only help to explain that."""
        return self.part in _HASHED_PARTS

    @property
    def is_unset_addition(self) -> bool:
        """A key that the earlier release did not have, and that this recipe leaves empty."""
        return self.part == "recipe" and self.before == _ABSENT and self.after in (None, "", [], ())

    def __str__(self) -> str:
        if _ABSENT in (self.before, self.after) and self.in_bytes:
            return f"{self.part} {self.name} is {'new' if self.before == _ABSENT else 'missing'}"
        before, after = (_brief(value) for value in (self.before, self.after))
        return f"{self.part} {self.name} differs: it was {before} and is {after}"


def read_manifest(path: Path) -> Manifest:
    """`path` is a manifest, or the folder of a run."""
    file = path / MANIFEST.file if path.is_dir() else path
    recover(file.parent)
    return from_json(Manifest, MANIFEST.read(file), file)


def differences(before: Manifest, after: Manifest) -> list[Difference]:
    """Everything that differs, causes before effects."""
    old, new = _flatten(before), _flatten(after)
    return [difference for part in old for difference in _compare(part, old[part], new[part])]


def _compare(part: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Difference]:
    for name in {**old, **new}:
        if old.get(name, _ABSENT) != new.get(name, _ABSENT):
            yield Difference(part, name, old.get(name, _ABSENT), new.get(name, _ABSENT))


def _flatten(manifest: Manifest) -> dict[str, Mapping[str, Any]]:
    data = manifest.data
    return {
        "recipe": {f"[{name}] {key}": value for name, keys in manifest.recipe.items() for key, value in keys.items()},
        "model": manifest.model,
        "data": {f"{name} (calibration)": sha for name, sha in data.calibration.items()}
        | {f"{name} (scored)": sha for name, sha in data.scored.items()},
        "version": {f"of {name}": version for name, version in manifest.versions.items()},
        "cpu": manifest.cpu,
        "output": manifest.outputs,
    }


def _brief(value: Any) -> str:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    is_hash = len(text) >= 32 and all(char in "0123456789abcdef" for char in text)
    return text[:12] if is_hash else text or "empty"
