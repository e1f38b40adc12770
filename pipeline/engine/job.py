"""What every stage of a run shares: the checked recipe, its samples and the float model."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from pipeline.checks.checked import Checked
from pipeline.engine.digest import digest
from pipeline.engine.scheduler import Scheduler
from pipeline.engine.tasks.samples import Deferred, SampleSet
from pipeline.model.streaming.frames import frame_samples
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import Session

if TYPE_CHECKING:
    import onnx


class Job:
    """Everything is made on first use, since a cached run needs little of it."""

    def __init__(self, checked: Checked, scheduler: Scheduler) -> None:
        self.checked = checked
        self.scheduler = scheduler
        self.metrics = checked.metrics
        self.float_model = _LateRunner(lambda: self.session(checked.network.model))
        """For single inferences."""

    @cached_property
    def network_key(self) -> str:
        network = self.checked.network
        return digest(self.model_digest, network.inputs, network.outputs, network.probes, self.checked.stream)

    @cached_property
    def model_digest(self) -> str:
        return digest(self.checked.network.model)

    @cached_property
    def metrics_key(self) -> str:
        """Stands for what is measured, with any label mapping or reference file. Budgets only judge the result."""
        return digest(
            self.metrics.outputs, [(each.target, replace(each.site, items=())) for each in self.metrics.targets]
        )

    @cached_property
    def calibration(self) -> SampleSet:
        stimuli = self.checked.stimuli
        items = stimuli.calibration_items(self.checked.calibration.samples)
        return SampleSet(self.checked, self.scheduler, stimuli.calibration_split, items, reread=True)

    @cached_property
    def scored(self) -> SampleSet:
        stimuli = self.checked.stimuli
        return SampleSet(self.checked, self.scheduler, stimuli.scoring_split, stimuli.scoring_items(), reread=False)

    @cached_property
    def held_out(self) -> bool:
        return self.checked.stimuli.held_out

    @cached_property
    def calibration_inferences(self) -> Deferred:
        """Complete inputs for single inferences: with constants, and for a streaming model a frame and its state."""
        return self._inferences(self.calibration)

    @cached_property
    def scored_inferences(self) -> Deferred:
        return self._inferences(self.scored)

    def session(self, model: onnx.ModelProto) -> Session:
        return Session(model, self.checked.network.probes, on=self.scheduler.execution_provider)

    def float_outputs(self, samples: SampleSet, batch: range, feeds: Sequence[Tensors]) -> list[Tensors]:
        key = self.scheduler.key("float-outputs", self.network_key, samples.key_of(batch))
        return self.scheduler.samples(key, lambda: self.checked.stream.runner(self.float_model).run(feeds))

    def _inferences(self, samples: SampleSet) -> Deferred:
        stream, progress, jobs = self.checked.stream, self.scheduler.progress, self.scheduler.jobs
        return Deferred(lambda: frame_samples(stream, samples, self.float_model, progress=progress, jobs=jobs))


class _LateRunner(Runner):
    def __init__(self, load: Callable[[], Runner]) -> None:
        self._load = load
        self._runner: Runner | None = None
        self._lock = threading.Lock()

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        with self._lock:
            self._runner = self._runner or self._load()
        return self._runner.run(samples)
