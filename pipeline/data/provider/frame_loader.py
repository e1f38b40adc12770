"""Feeds audio, images and matrices through the transformations, with their sizes proved first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.data.collect import Dataset
from pipeline.data.items import Header, Item, Kind, Split
from pipeline.data.placement import Placement
from pipeline.data.provider import notices
from pipeline.data.provider.chain import Chain, StepError, Traced, arrange
from pipeline.data.provider.conversion import to_float, to_integers
from pipeline.data.provider.decoding import Decoder
from pipeline.data.provider.loader import FrontEndFacts, by_content, common, fit
from pipeline.data.provider.mismatch import size_problem, step_problem
from pipeline.data.provider.section import Declaration, ProviderConfig
from pipeline.data.survey import some
from pipeline.recipe.graph import Node
from pipeline.recipe.spec import Array, Shape, Spec, Step
from pipeline.support.errors import DataError, Problem, RecipeError


@dataclass(frozen=True)
class Route:
    """What becomes of the files that share a header."""

    source: Spec
    trail: Sequence[Traced]
    final: Spec
    fault: StepError | None = None
    fits: bool = False


class Frames:
    """Reads items through one recipe's chains."""

    def __init__(
        self, nodes: Sequence[Node[Any]], dataset: Dataset, declaration: Declaration, dtype: str = "float32"
    ) -> None:
        """`dtype` is float32, or the type of a model's integer input."""
        self.dtype = dtype
        self.chains = arrange(nodes)
        self.decoder = Decoder.of(dataset, declaration.provider)
        self.declaration = declaration
        self._routes: dict[tuple[Header, Chain], Route] = {}

    def route(self, header: Header, chain: Chain, name: str) -> Route:
        """The first form of the file that ends at the declared size; else the one whose fault is worth telling."""
        if (header, chain) not in self._routes:
            routes = [self._follow(source, chain) for source in self.decoder.choices(header, name)]
            if routes[0].source.sample_rate and self.declaration.provider.nb_channels in (None, 1):
                routes.sort(key=lambda route: route.final.shape[2] or 0)  # Audio is mono unless declared otherwise.
            self._routes[header, chain] = min(routes, key=lambda route: (not route.fits, route.fault is not None))
        return self._routes[header, chain]

    def problem(self, route: Route, files: str) -> Problem:
        if route.fault:
            return step_problem(route.fault, route.source, files)
        return size_problem(self.declaration, route.trail, route.source, route.final, files)

    def output_shape(self, frame: Shape) -> Shape | None:
        """A frame's shape as the provider delivers it; None if that is not the declared one."""
        declaration = self.declaration
        shape = declaration.laid_out(frame)
        if declaration.key == "Shape":
            return fit(shape, declaration.shape or ())
        wanted = declaration.laid_out(declaration.frame or (None, None, declaration.provider.nb_channels))
        pairs = list(zip(shape, wanted, strict=True))
        return tuple(a or b for a, b in pairs) if all(None in (a, b) or a == b for a, b in pairs) else None

    def read(self, item: Item, split: Split) -> tuple[Route, Array]:
        """The item's (rows, columns, channels) after the last step, whatever its size."""
        header, array = self.decoder.decode(item)
        route = self.route(header, self.chains[split], item.name)
        try:
            with np.errstate(all="ignore"):  # What they would warn of is refused below, by name.
                planes = self.chains[split].run(self.decoder.frame(header, array, route.source), route.source)
                if self.dtype == "float32" or self.declaration.config != ProviderConfig():
                    planes = [to_float(plane, self.declaration.config) for plane in planes]
        except StepError as error:
            raise DataError(_naming(item, step_problem(error, route.source, item.name))) from error
        frame = planes[0] if len(planes) == 1 else np.dstack(planes)
        if not np.isfinite(frame).all():
            cause = "the transformations give" if np.isfinite(array).all() else "it holds"
            fix = "mend the file, or look for a logarithm of zero or a division by zero in the transformations"
            raise DataError(f"{item.name}: {cause} NaN or infinite values", fix=fix)
        return route, frame if self.dtype == "float32" else self._as_integers(frame, route, item)

    def _as_integers(self, frame: Array, route: Route, item: Item) -> Array:
        audio, raw = bool(route.final.sample_rate), self.decoder.integer_audio
        try:
            # Mixing and resampling leave fractions of a step in raw samples.
            values = np.rint(frame) if audio and raw else frame
            return to_integers(values, self.dtype, unit_audio=audio and not raw and self.dtype == "int16")
        except ValueError as error:
            fix = "remove any step that scales the values: a model with an integer input does that itself"
            if audio and not raw:
                fix += "; or set SampleRange=Integer in [sp], and bring the files' own PCM values into range"
            raise DataError(f"{item.name} cannot feed the model's {self.dtype} input: {error}", fix=fix) from error

    def place(self, item: Item, split: Split) -> Placement:
        header, chain = item.reader.header(item.entry), self.chains[split]
        source = self.route(header, chain, item.name).source
        try:
            return chain.place(source, lambda: self.decoder.frame(*self.decoder.decode(item), source))
        except StepError as error:
            raise DataError(_naming(item, step_problem(error, source, item.name))) from error

    def _follow(self, source: Spec, chain: Chain) -> Route:
        try:
            trail, final = chain.trace(source)
        except StepError as error:
            return Route(source, error.trail, error.spec, error)
        return Route(source, trail, final, fits=self.output_shape(final.shape) is not None)


class FrameFeed:
    names: tuple[str, ...] = ("stimuli",)

    def __init__(
        self,
        nodes: Sequence[Node[Any]],
        dataset: Dataset,
        declaration: Declaration,
        model_inputs: Mapping[str, Spec] | None,
    ) -> None:
        wanted = {spec.dtype for spec in (model_inputs or {}).values()}
        dtype = wanted.pop() if len(wanted) == 1 and np.dtype(min(wanted)).kind in "iu" else "float32"
        self._frames = Frames(nodes, dataset, declaration, dtype)
        self._dataset = dataset
        self._rates = {header.specs[0].sample_rate for headers in dataset.headers.values() for header in headers}
        chains = self._frames.chains
        # A set that is neither calibrated on nor scored is checked only if it is read as one of those is.
        used = dict.fromkeys([chains[dataset.scoring_split], chains[dataset.calibration_split]])
        groups = {chain: dataset.merged_headers([each for each in Split if chains[each] == chain]) for chain in used}
        routes = self._prove(groups)
        scored = chains[dataset.scoring_split]
        shown = routes[scored] or self._first_route(scored)
        final = common(route.final for each in (shown, *routes.values()) for route in each.values())
        shape = declaration.shape or self._frames.output_shape(final.shape) or ()
        self.specs: tuple[Spec, ...] = (Spec(shape, dtype, final.sample_rate),)
        self.frame: Spec | None = replace(final, dtype="float32")
        self.sizes: Mapping[Shape, str] = {
            size: groups[chain][header][0].name
            for chain, each in reversed(routes.items())
            for header, route in reversed(each.items())
            if route.fits and (size := self._frames.output_shape(route.final.shape)) and None not in size
        }
        self.steps = self._steps(list(shown.values()))
        self.front_end: FrontEndFacts | None = self._front_end(scored, shown)
        if dtype != "float32" and not dataset.skips_errors:
            self._prove_values()

    def _prove_values(self) -> None:
        """Steps that scale for a float model spoil every stimulus, so one shows it."""
        split = self._dataset.calibration_split
        try:
            for item in self._dataset.sets[split][:1]:
                self._frames.read(item, split)
        except DataError as error:
            first = error.problems[0]
            raise RecipeError(self._frames.declaration.problem(first.message, fix=first.fix)) from error

    def load(self, item: Item, split: Split) -> tuple[Array, ...]:
        route, frame = self._frames.read(item, split)
        shape = self._frames.output_shape(frame.shape)
        if shape is None:
            actual = replace(route, final=replace(route.final, shape=frame.shape))
            raise DataError(_naming(item, self._frames.problem(actual, item.name)))
        rate = route.source.sample_rate
        if rate and rate not in self._rates and not notices.resamples(self._frames.chains[split]):
            message = f"{item.name} has a sample rate of {rate:g} Hz, unlike the other files"
            raise DataError(message, fix="add a ResampleTransformation as the first step")
        planes = frame if self._frames.decoder.channels_last else frame.transpose(2, 0, 1)
        return (np.ascontiguousarray(planes).reshape([size or 0 for size in shape]),)

    def audio(self, item: Item, split: Split) -> tuple[Array, int] | None:
        frames, chain = self._frames, self._frames.chains[split]
        if not self.front_end or chain != frames.chains[self._dataset.scoring_split]:
            return None
        header, array = frames.decoder.decode(item)
        source = frames.route(header, chain, item.name).source
        samples = frames.decoder.frame(header, array, source)[0].mean(axis=1, dtype=np.float32)
        return samples / np.float32(self.front_end.sample_scale), round(source.sample_rate or 0)

    def placement(self, item: Item, split: Split) -> Placement | None:
        return self._frames.place(item, split)

    def settings(self) -> object:
        frames = self._frames
        chains = [[chain.whole, *chain.channels] for chain in frames.chains.values()]
        steps = [[[link.config for link in links] for links in chain] for chain in chains]
        declaration = frames.declaration
        reading = [frames.decoder, self._dataset.as_n2d2, self._dataset.reader.upright]
        return by_content([steps, reading, declaration.config, declaration.provider.nb_channels, self.specs])

    def _prove(self, groups: Mapping[Chain, Mapping[Header, list[Item]]]) -> dict[Chain, dict[Header, Route]]:
        routes: dict[Chain, dict[Header, Route]] = {}
        problems: list[Problem] = []
        for chain, headers in groups.items():
            try:
                routes[chain] = {key: self._frames.route(key, chain, items[0].name) for key, items in headers.items()}
            except DataError as error:
                raise RecipeError(replace(error.problems[0], place=self._dataset.node.place("DataPath"))) from error
            problems += notices.mixed_rates(self._dataset.node, headers, chain)
            problems += self._misfits(headers, routes[chain])
        if problems:
            raise RecipeError(*dict.fromkeys(problems))
        provider = self._frames.declaration.node
        range_stated = bool(provider and provider.given("SampleRange"))
        for chain, headers in groups.items():
            sources = {header: route.source for header, route in routes[chain].items()}
            notices.of_decoding(headers, sources, self._frames.decoder)
            notices.of_steps(headers, {key: route.trail for key, route in routes[chain].items()}, range_stated)
        return routes

    def _misfits(self, headers: Mapping[Header, list[Item]], routes: Mapping[Header, Route]) -> list[Problem]:
        """One problem for each place at fault, told of its commonest case."""
        by_place: dict[object, list[Header]] = {}
        for header, route in routes.items():
            if not route.fits:
                by_place.setdefault(route.fault and (route.fault.link, route.fault.cause.key), []).append(header)
        if self._dataset.skips_errors and any(route.fits for route in routes.values()):
            return []
        total = sum(map(len, headers.values()))
        problems = []
        for faulty in by_place.values():
            faulty.sort(key=lambda header: -len(headers[header]))
            names, others = ([item.name for key in keys for item in headers[key]] for keys in (faulty[:1], faulty[1:]))
            problem = self._frames.problem(routes[faulty[0]], some(names, 1))
            notes = [f"others of another size do not fit either: {some(others)}"] if others else []
            if fitting := total - sum(len(headers[key]) for key, route in routes.items() if not route.fits):
                notes.append(f"{fitting:,} of the {total:,} stimuli do fit")
            problems.append(replace(problem, notes=(*problem.notes, *notes)))
        return problems

    def _first_route(self, chain: Chain) -> dict[Header, Route]:
        """For a set none of whose headers were read."""
        header = self._dataset.first
        assert header
        return {header: self._frames.route(header, chain, "the first stimulus")}

    def _steps(self, routes: Sequence[Route]) -> tuple[Step, ...]:
        routes = [route for route in routes if route.fits] or routes
        database, declaration = self._dataset.node, self._frames.declaration
        steps = [Step(database.name, database.config.TYPE, common(route.source for route in routes))]
        for same in zip(*(route.trail for route in routes), strict=False):
            steps.append(Step(same[0].link.name, same[0].link.config.TYPE, common(each.after for each in same)))
        dtype = np.dtype(routes[0].final.dtype)
        signed = dtype.kind == "u" and declaration.config.data_signed_mapping
        scaling = f", {dtype} scaled to {'-1' if signed or dtype.kind == 'i' else '0'}..1" if dtype.kind in "iu" else ""
        scaling = scaling if self._frames.dtype == "float32" else ""
        return (*steps, Step(declaration.name, f"provider, {declaration.provider.layout}{scaling}", self.specs[0]))

    def _front_end(self, chain: Chain, routes: Mapping[Header, Route]) -> FrontEndFacts:
        scales = {header.full_scale for header in routes if header.kind is Kind.AUDIO}
        scales = scales if self._frames.decoder.integer_audio and scales else {1.0}
        obstacles = {
            "the recipe has channel transformations": bool(chain.channels),
            "the provider's ConfigSection changes the values": self._frames.declaration.config != ProviderConfig(),
            "SampleRange=Integer is used with files of different bit depths": len(scales) > 1,
            "the model takes integers": self._frames.dtype != "float32",
            "the files have different sample rates": len({header.specs[0].sample_rate for header in routes}) > 1,
        }
        return FrontEndFacts(
            source=self.steps[0].spec,
            steps=tuple((link.name, link.config) for link in chain.whole),
            channels_last=self._frames.decoder.channels_last,
            sample_scale=float(max(scales)),
            obstacle="; ".join(reason for reason, holds in obstacles.items() if holds),
        )


def _naming(item: Item, problem: Problem) -> Problem:
    return replace(problem, message=f"{item.name}: {problem.message}")
