"""The data side of a recipe, checked and ready to read: the one module that other layers need."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from pipeline.data.collect import Dataset, collect
from pipeline.data.items import Item, Split
from pipeline.data.partition import spread
from pipeline.data.placement import Placement
from pipeline.data.provider.frame_loader import FrameFeed
from pipeline.data.provider.loader import FrontEndFacts, Loader
from pipeline.data.provider.section import Declaration, declare
from pipeline.data.provider.statistics import publish_statistics
from pipeline.data.provider.tensor_loader import TensorFeed
from pipeline.data.survey import report_skipped
from pipeline.recipe.graph import Graph
from pipeline.recipe.sections.registry import Role
from pipeline.recipe.spec import Array, Shape, Spec, Step
from pipeline.support.errors import DataError, Problem, QuantiniError, RecipeError

__all__ = ["Item", "Split", "Stimuli", "build_stimuli"]


class Stimuli:
    """Every set's items, and the way from an item to what the model is fed."""

    def __init__(self, dataset: Dataset, loader: Loader, declaration: Declaration) -> None:
        self.labels: tuple[str, ...] = dataset.labels
        """Label names by id, such as `/yes`. Empty for unlabelled data, whose items have the id -1."""
        self.names: tuple[str, ...] = loader.names
        """One name an array: the model's input names for tensor databases, else `("stimuli",)`."""
        self.specs: tuple[Spec, ...] = loader.specs
        """One spec an array, in ONNX order without the batch axis. None marks a size that varies."""
        self.steps: tuple[Step, ...] = loader.steps
        """The scored set's way from the database to the provider's output."""
        self.front_end: FrontEndFacts | None = loader.front_end
        """The fields of `export.base.FrontEnd`; None for tensors that are fed as stored."""
        self.frame: Spec | None = loader.frame
        """The last transformation's result, before it is laid out; likewise None."""
        self.sizes: Mapping[Shape, str] = loader.sizes
        """The shapes that the headers say files will come out at, each with the name of one such file."""
        self.batch_size: int = declaration.provider.batch_size
        self.seed: int = dataset.seed
        self.size_key: str = declaration.key
        """The provider's key that declares the size (`Size`, `SizeX` or `Shape`); empty if none does."""
        self.calibration_split: Split = dataset.calibration_split
        """Validation, else Learn, else Test."""
        self.scoring_split: Split = dataset.scoring_split
        """Test, else the calibration set."""
        self._dataset = dataset
        self._loader = loader
        self._screened: set[Split] = set()
        self._placements: dict[int, Placement | None] = {}

    @cached_property
    def held_out(self) -> bool:
        """Whether no scored stimulus can also feed calibration."""
        sets = self._dataset.sets
        calibrated, scored = (
            {(item.entry.path or item.name, item.entry.record) for item in sets[split]}
            for split in (self.calibration_split, self.scoring_split)
        )
        return calibrated.isdisjoint(scored)

    @property
    def skipped(self) -> Mapping[str, str]:
        """What `OnError=Skip` has left out so far: names, and why."""
        return self._dataset.skipped

    def counts(self) -> dict[Split, int]:
        """The sizes of Learn, Validation and Test. Reads no data."""
        return {split: len(items) for split, items in self._dataset.sets.items()}

    def label_counts(self) -> dict[Split, Counter[int]]:
        """For each set, how many items have each label id. Reads no data."""
        return {split: Counter(item.label for item in items) for split, items in self._dataset.sets.items()}

    def listed(self, split: Split) -> Sequence[Item]:
        """A set as its headers show it. Reads no data."""
        return self._dataset.sets[split]

    def items(self, split: Split) -> Sequence[Item]:
        """A set, in N2D2's order. Under `OnError=Skip` the first call reads it once, to drop what cannot be loaded."""
        if self._dataset.skips_errors and split not in self._screened:
            self._screen(split)
        return self._dataset.sets[split]

    def calibration_items(self, count: int = -1) -> Sequence[Item]:
        """`count` items of `calibration_split`, or all for -1. Every prefix is spread evenly over the labels."""
        return self.spread(self.calibration_split)[: None if count < 0 else count]

    def spread(self, split: Split) -> Sequence[Item]:
        """A set, in an order in which the labels take turns."""
        return spread(self.items(split))

    def to_write(self, split: Split) -> Sequence[Item]:
        """A set for a file. Unlabelled tensors keep their stored order, since position is all that identifies them."""
        items = self.items(split)
        if self.labels or not self._dataset.reader.holds_tensors:
            return items
        position = {id(entry): index for index, entry in enumerate(self._dataset.entries)}
        return sorted(items, key=lambda item: position[id(item.entry)])

    def scoring_items(self) -> Sequence[Item]:
        return self.items(self.scoring_split)

    def load(self, item: Item, split: Split) -> tuple[Array, ...]:
        """One contiguous array for each of `specs`, after `split`'s transformations. Safe in any thread.

        Raises DataError, naming the item, if it cannot be read or comes out at another size.
        """
        return self._loader.load(item, split)

    def audio(self, item: Item, split: Split) -> tuple[Array, int] | None:
        """An audio item before any step, as mono samples in -1..1, and its rate or 0.

        None where `split` does not take the steps of `front_end`.
        """
        return self._loader.audio(item, split) if isinstance(self._loader, FrameFeed) else None

    def placement(self, item: Item) -> Placement | None:
        """Where the pixels of a scored or calibrating item end up; None if it is no image.

        Raises DataError if a step leaves that unknown.
        """
        if id(item) not in self._placements:
            split = self.scoring_split if id(item) in self._scored else self.calibration_split
            self._placements[id(item)] = self._loader.placement(item, split)
        return self._placements[id(item)]

    @cached_property
    def _scored(self) -> set[int]:
        return set(map(id, self.listed(self.scoring_split)))

    def fingerprint(self, item: Item) -> str:
        """A hash of the item's content. With `settings_key()` and the split, it determines what `load` returns."""
        content = item.reader.fingerprint(item.entry)
        return f"{content}:{item.window[0]}+{item.window[1]}" if item.window else content

    def settings_key(self) -> str:
        """A hash of all that shapes a stimulus. Files count by content, so the recipe's folder does not matter."""
        return hashlib.sha256(json.dumps(self._loader.settings(), sort_keys=True).encode()).hexdigest()

    def _screen(self, split: Split) -> None:
        sound: list[Item] = []
        faults: dict[str, str] = {}
        for item in self._dataset.sets[split]:
            try:
                self.load(item, split)
                sound.append(item)
            except DataError as error:
                faults[item.name] = error.problems[0].message
        report_skipped(faults)
        if faults and not sound:
            raise DataError(f"OnError=Skip left nothing in the {split} set", fix="mend the files listed above")
        self._dataset.skipped.update(faults)
        self._dataset.sets[split] = sound
        self._screened.add(split)


def build_stimuli(graph: Graph, model_inputs: Mapping[str, Spec] | None = None) -> Stimuli:
    """List the data and prove its sizes from headers alone. Raises RecipeError with every problem.

    `model_inputs` are the inputs that data must feed, in the model's own shapes (batch axis included). Tensor
    databases take their sizes from them, and files an integer type; pass None with no model.
    Call this before reading any transformation's `config`: those may borrow keys that are computed from the data.
    """
    problems: list[Problem] = []
    declaration = dataset = None
    try:
        declaration = declare(graph)
    except QuantiniError as error:
        problems += error.problems
    try:
        dataset = collect(graph, declaration.wanted(model_inputs) if declaration else model_inputs or {})
    except QuantiniError as error:
        problems += error.problems
    if declaration is None or dataset is None:
        raise RecipeError(*problems, *_key_problems(graph))
    graph.publish(declaration.name, "_EpochSize", lambda: len(dataset.sets[Split.LEARN]))
    publish_statistics(graph, dataset, declaration)
    if dataset.reader.holds_tensors and not graph.of(Role.TRANSFORMATION):
        return Stimuli(dataset, TensorFeed(dataset, declaration, model_inputs), declaration)
    return Stimuli(dataset, FrameFeed(graph.of(Role.TRANSFORMATION), dataset, declaration, model_inputs), declaration)


def _key_problems(graph: Graph) -> list[Problem]:
    """What can be said of the transformations without data."""
    problems: list[Problem] = []
    for node in graph.of(Role.TRANSFORMATION):
        try:
            node.config  # noqa: B018  Reading it parses the keys.
        except QuantiniError as error:
            problems += [each for each in error.problems if not (each.place and "]_" in each.place.text)]
    return problems
