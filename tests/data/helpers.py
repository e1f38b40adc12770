"""Small data sets and recipes, written where a test asks."""

import cv2
import numpy as np
import pytest
import soundfile

from pipeline.data.stimuli import Split, build_stimuli
from pipeline.recipe.load import load_recipe
from pipeline.support.errors import QuantiniError

FOLDER = "[database]\nType=DIR_Database\nDataPath=data\nRandomPartitioning=0\nLearn=0\n"


def tone(samples=160, rate=16000, frequency=440):
    return 0.5 * np.sin(2 * np.pi * frequency * np.arange(samples) / rate)


def sound(path, samples=None, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone() if samples is None else samples, rate, **options)
    return path


def picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1].tobytes())
    return path


def words(root, **counts):
    """A folder `data` of short clips, with a subfolder for each keyword."""
    for label, count in counts.items():
        for index in range(count):
            sound(root / "data" / label / f"{index:02}.wav", tone(frequency=300 + 50 * index))


def step(name, type, **keys):
    return f"[sp.{name}]\nType={type}Transformation\n" + "".join(f"{key}={value}\n" for key, value in keys.items())


def recipe(root, text):
    path = root / "recipe.ini"
    path.write_text(text if "[sp]" in text else text + "\n[sp]\n", encoding="utf-8")
    return path


def built(root, text, inputs=None, plugins=()):
    graph = load_recipe(recipe(root, text), plugins=plugins).graph
    assert not graph.problems, graph.problems
    return build_stimuli(graph, inputs)


def refusal(root, text, inputs=None):
    """The message of a recipe that fails its check, or its first reading."""
    with pytest.raises(QuantiniError) as caught:
        loaded(built(root, text, inputs))
    return str(caught.value)


def loaded(stimuli, split=Split.TEST, index=0):
    return [stimuli.load(item, split)[index] for item in stimuli.items(split)]


def names(stimuli, split=Split.TEST):
    return [item.name for item in stimuli.items(split)]


def counts(stimuli):
    return tuple(stimuli.counts().values())
