"""A sweep: reads what to vary, hands out the jobs, and gathers a row for each."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.engine.outputs.folder import writing_to
from pipeline.recipe.load import load_recipe
from pipeline.recipe.sections.registry import Role
from pipeline.support.cache import Cache
from pipeline.support.errors import QuantiniError, RecipeError, SectionError
from pipeline.support.progress import Progress, silent
from pipeline.support.threads import available_cores
from pipeline.sweep.grid import combinations, count_jobs, read_values
from pipeline.sweep.order import JOBS, Answer, Order
from pipeline.sweep.pools import DaskPool, LocalPool, Pool
from pipeline.sweep.rows import RESULTS, Row, SweepResult
from pipeline.sweep.sections import Sweep

_PATIENCE_SECONDS = 5

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    out: Path
    worker: str
    """The module that worker processes run."""
    vary: Mapping[str, str] = field(default_factory=dict)
    """Lists by name, as typed. They add to the `[sweep]` section's, and win over them."""
    overrides: Mapping[str, str] = field(default_factory=dict)
    plugins: tuple[Path, ...] = ()
    workers: int | None = None
    scheduler: str | None = None
    timeout: float | None = None
    cache: bool = True
    allow_commands: bool = False
    progress: Progress = silent


def run_sweep(recipe: Path, options: SweepOptions) -> SweepResult:
    """Run every job that has not already finished in `options.out` on the same inputs."""
    if sys.platform == "win32":
        raise QuantiniError("sweeps need POSIX file locks and signals", fix="run the sweep under WSL")
    settings, axes = _read_sweep(recipe, options)
    total = count_jobs(axes)
    template = _template(recipe, settings, options)
    rows: dict[tuple[str, ...], Row] = {}
    resumed = 0
    with closing(_pool(options, total)) as pool:
        _open_folder(options.out)
        orders = (replace(template, values=values) for values in combinations(axes))
        for answer in options.progress(_answers(pool, orders), "Sweeping", total):
            assert answer.row
            rows[tuple(answer.row.values.values())] = answer.row
            resumed += answer.resumed
    if resumed:
        _log.warning(f"{resumed} of {total} jobs had already finished in {options.out}, and were not run again")
    return SweepResult(recipe.name, tuple(axes), tuple(rows[tuple(each.values())] for each in combinations(axes)))


def _answers(pool: Pool, orders: Iterable[Order]) -> Iterator[Answer]:
    """Jobs that found no quiet moment come again at the end, when the cache has made all of them short."""
    again = []
    for order, answer in pool.answers(orders):
        if answer.wrong_call:
            raise RecipeError(*answer.wrong_call)
        if answer.row:
            yield answer
        else:
            again.append(replace(order, patience=0))
    if again:
        yield from _answers(pool, again)


def _read_sweep(recipe: Path, options: SweepOptions) -> tuple[Sweep, dict[str, list[str]]]:
    if both := [name for name in options.vary if name in options.overrides]:
        raise QuantiniError(f"{both[0]} is both set and varied", fix="drop the --set or the --vary")
    given = {name: read_values(name, text, recipe) for name, text in options.vary.items()}
    first = {name: values[0] for name, values in given.items() if "." not in name}
    node = load_recipe(recipe, {**options.overrides, **first}, options.plugins).graph.single(Role.SWEEP)
    settings: Sweep = node.config if node else Sweep()
    try:
        listed = {
            name: read_values(name, text, recipe, spaces_separate=True)
            for name, text in settings.vary.items()
            if name not in given and name not in options.overrides
        }
    except SectionError as error:
        assert node
        raise RecipeError(node.locate(error)) from error
    if not listed and not given:
        raise QuantiniError("nothing is varied", fix="add --vary NAME=A,B, or Vary.NAME=A,B in a [sweep] section")
    return settings, listed | given


def _template(recipe: Path, settings: Sweep, options: SweepOptions) -> Order:
    cache = Cache.from_environment()
    return Order(
        recipe=recipe,
        values={},
        overrides=options.overrides,
        plugins=options.plugins,
        sweep_folder=options.out.absolute(),
        directory=Path.cwd(),
        cache_folder=cache.folder,
        cache_limit=cache.limit,
        cache=options.cache,
        allow_commands=options.allow_commands,
        latency=settings.latency,
        timeout=settings.timeout if options.timeout is None else options.timeout,
        patience=_PATIENCE_SECONDS if options.cache else 0,
    )


def _pool(options: SweepOptions, jobs: int) -> Pool:
    if options.scheduler is not None:
        return DaskPool(options.worker, options.scheduler)
    return LocalPool(options.worker, min(options.workers or available_cores(), jobs))


def _open_folder(folder: Path) -> None:
    if os.path.isfile(folder / RESULTS.file):  # noqa: PTH113  Never raises.
        RESULTS.read(folder / RESULTS.file, damaged={})  # A newer format is refused before the work, not after.
    with writing_to(folder):
        (folder / JOBS).mkdir(parents=True, exist_ok=True)
