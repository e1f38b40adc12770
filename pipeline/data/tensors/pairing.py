"""Which stored array feeds which of the model's inputs."""

import logging
import re
from collections.abc import Callable, Sequence

from pipeline.data.survey import some
from pipeline.support.errors import SectionError, did_you_mean

log = logging.getLogger(__name__)

_KEY = "InputArrays"
_INPUT_NUMBER = re.compile(r"(dataset )?\d+")  # In ONE's layouts, a dataset's name is its input's index.


def pair_arrays(
    inputs: Sequence[str], arrays: Sequence[str], stated: Sequence[str], fits: Callable[[str, int], bool]
) -> tuple[int, ...]:
    """Each input's array: the stated one, else that of its name, else the only one that `fits` it."""
    paired = _stated(inputs, arrays, stated)
    for spelling in (str, _plain):
        for name in inputs:
            same = [i for i, array in enumerate(arrays) if spelling(array) == spelling(name)]
            alone = sum(spelling(other) == spelling(name) for other in inputs) == len(same) == 1
            if alone and same[0] not in paired.values():
                paired.setdefault(name, same[0])
    spare = [index for index in range(len(arrays)) if index not in paired.values()]
    unmatched = [name for name in inputs if name not in paired]
    if unmatched and len(unmatched) != len(spare):
        hint = did_you_mean(unmatched[0], arrays)
        raise SectionError(
            "DataPath",
            f"the data has {len(arrays)} arrays ({some(arrays, 8)}), but there are {len(inputs)} inputs "
            f"({some(inputs, 8)})",
            notes=[f"no array is named {unmatched[0]}; {hint}"] if hint else [],
            fix=f"name each array after its input, or pair them with {_KEY}={unmatched[0]}=ARRAY; "
            "if one holds the labels, name it with LabelArray",
        )
    if spare and not unmatched:
        log.warning("no input is named after these arrays, which are not used: %s", some([arrays[i] for i in spare]))
    elif len(spare) > 1 and not all(_INPUT_NUMBER.fullmatch(arrays[index]) for index in spare):
        paired |= _by_shape(unmatched, {index: arrays[index] for index in spare}, fits)
    else:
        paired |= zip(unmatched, spare, strict=True)
    return tuple(paired[name] for name in inputs)


def _stated(inputs: Sequence[str], arrays: Sequence[str], pairs: Sequence[str]) -> dict[str, int]:
    paired: dict[str, int] = {}
    for pair in pairs:
        name, equals, array = pair.partition("=")
        if not equals or name in paired:
            raise SectionError(_KEY, f"{pair} is no pair, or repeats an input", fix="write input=array for each input")
        array = f"dataset {array}" if f"dataset {array}" in arrays else array
        for word, known, kind in ((name, inputs, "input"), (array, arrays, "array")):
            if word not in known:
                fix = did_you_mean(word, known) or f"write input=array; the {kind}s are {some(known, 12)}"
                raise SectionError(_KEY, f"there is no {kind} {word}", fix=fix)
        paired[name] = arrays.index(array)
    return paired


def _by_shape(inputs: Sequence[str], arrays: dict[int, str], fits: Callable[[str, int], bool]) -> dict[str, int]:
    choices = {name: {index for index in arrays if fits(name, index)} for name in inputs}
    paired: dict[str, int] = {}
    while settled := next((name for name, fitting in choices.items() if len(fitting) == 1), None):
        (paired[settled],) = choices.pop(settled)
        choices = {name: fitting - {paired[settled]} for name, fitting in choices.items()}
    if choices:
        left = [name for index, name in arrays.items() if index not in paired.values()]
        raise SectionError(
            "DataPath",
            f"neither names nor shapes tell which of the arrays {some(left, 8)} feeds which of the inputs "
            f"{some(list(choices), 8)}",
            fix=f"pair them in [database], with {_KEY}={' '.join(f'{name}=ARRAY' for name in choices)}",
        )
    feeds = ", ".join(f"{arrays[index]} feeds {name}" for name, index in paired.items())
    log.warning("the arrays are not named after the inputs, so they go by their shapes: %s", feeds)
    return paired


def _plain(name: str) -> str:
    """What a name plainly means: `Mask` is `mask`, and TensorFlow's `input:0` is `input`."""
    return re.sub(r":0$|[\W_]", "", name).casefold()
