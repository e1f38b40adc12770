"""Tells a model's data input from its state and its constants."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.init.text import guess, to_fill
from pipeline.recipe.sections.fields import GAP
from pipeline.recipe.spec import Spec

_STATE_NAME = re.compile(r"state|cache|hidden|memory|^(h|c)(\d*|n)$", re.IGNORECASE)
_DIRECTION = re.compile(r"inputs?|outputs?|(?<![a-z])(in|out|new|next|prev|old)(?![a-z])|[\W_]")
_RATE_NAME = re.compile(r"^(sr|fs)$|rate", re.IGNORECASE)


@dataclass(frozen=True)
class Roles:
    data: str
    result: str
    """The first output that carries no state."""
    state: Mapping[str, str]
    """Each state input and its output, or a gap."""
    constants: tuple[str, ...]

    def keys(self, rate: int) -> list[str]:
        lines = []
        if self.state:
            unsure = to_fill(f"for each {GAP}, the output that this input takes from the frame before.")
            sure = guess("each of these inputs takes that output from the frame before, and starts at zero.")
            lines += [unsure if GAP in self.state.values() else sure, f"State={_pairs(self.state)}"]
        if self.constants:
            values = {name: rate if _RATE_NAME.search(name) else GAP for name in self.constants}
            note = to_fill("the value that it always has.") if GAP in values.values() else guess("the sample rate.")
            lines += [note, f"Constants={_pairs(values)}"]
        return lines


def roles_of(inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]) -> Roles:
    data, result = (
        next((name for name in each if not _is_state(name)), next(iter(each))) for each in (inputs, outputs)
    )
    others = {name: spec for name, spec in inputs.items() if name != data}
    constants = [name for name, spec in others.items() if np.dtype(spec.dtype).kind != "f" and len(spec.shape) < 2]
    free = {name: spec for name, spec in outputs.items() if name != result}
    state = {name: _source(name, spec, free) for name, spec in others.items() if name not in constants}
    taken = list(state.values())
    return Roles(data, result, {a: b if taken.count(b) == 1 else GAP for a, b in state.items()}, tuple(constants))


def _is_state(name: str) -> bool:
    return bool(_STATE_NAME.search(_stem(name)))


def _source(name: str, spec: Spec, outputs: Mapping[str, Spec]) -> str:
    """The one output of its size, else the one of its name. The order of outputs proves nothing."""
    fitting = [other for other, each in outputs.items() if _alike(spec, each)]
    named = [other for other in fitting if _stem(name) and _stem(other).rstrip("n") == _stem(name).rstrip("n0")]
    named = [other for other in fitting if _stem(name) and _stem(other) == _stem(name)] or named
    return next((each[0] for each in (fitting, named) if len(each) == 1), GAP)


def _stem(name: str) -> str:
    return _DIRECTION.sub("", name.lower())


def _alike(left: Spec, right: Spec) -> bool:
    if not (left.shape and right.shape):
        return True
    pairs = zip(left.shape, right.shape, strict=False)
    return len(left.shape) == len(right.shape) and all(None in pair or pair[0] == pair[1] for pair in pairs)


def _pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
