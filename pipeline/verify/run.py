"""Carries out a `[verify.NAME]` section."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from pipeline.backends.base import Assessment, Exporter
from pipeline.qgraph.storage import Plans, save_plans
from pipeline.runtime.base import Tensors
from pipeline.runtime.child import Child, Loaded, RuntimeFaultError
from pipeline.runtime.runtimes import Runtime
from pipeline.support.progress import Progress, silent
from pipeline.verify.bench import Bench, column
from pipeline.verify.benches import Benches, Choice
from pipeline.verify.divergence import first_divergence
from pipeline.verify.failure import explain_failure
from pipeline.verify.findings import Finding
from pipeline.verify.health import leak_per_run, output_fault
from pipeline.verify.sections import Verify
from pipeline.verify.summary import Record, summarize
from pipeline.verify.tolerances import Tolerances
from pipeline.verify.trace import Trace


def verify(
    section: Verify,
    plans: Plans,
    exports: Mapping[str, Exporter],
    folder: Path,
    samples: Sequence[Tensors],
    *,
    name: str,
    directory: Path = Path(),
    progress: Progress = silent,
    private: bool = False,
    inside: Mapping[str, str] | None = None,
) -> Assessment:
    """Run an export on the section's runtimes. Raises QuantiniError where one is missing or silently falls back.

    `folder` holds each export under its name, and gets any reproducers under `verify.NAME`. Commands run in
    `directory`. A reproducer holds a sample, so a `private` run has none. For one stage of a chain, `inside`
    gives each export's folder for it.
    """
    export = section.export_name(exports)
    with tempfile.TemporaryDirectory(prefix="quantini-") as scratch, ExitStack() as stack:
        listed = section.listed_runtimes()
        chosen = {each.name: str(section.export_for(each, exports)) for each in listed}
        homes = {own: folder / own / (inside or {}).get(own, "") for own in exports}
        by_export = {  # Each has a plan of its own.
            own: Benches(section, plans.of(own), exports[own], homes[own], samples, Path(tempfile.mkdtemp(dir=scratch)))
            for own in chosen.values()
        }
        benches = {runtime: by_export[own] for runtime, own in chosen.items()}
        runtimes = [_equipped(each, benches[each.name], directory) for each in listed]
        reference, *others = (stack.enter_context(Child(runtime, section.timeout)) for runtime in runtimes)
        verification = _Verification(section, benches, reference)
        for child in progress(others or [reference], f"Verifying {export}", len(others) or 1):
            verification.examine(child)
            child.close()
    findings = [replace(each, reproducer=None) if private else each for each in verification.findings]
    facts = summarize(verification.records, findings, folder, f"verify.{name}")
    facts |= {"export": export, "samples": min(section.samples, len(samples)), "sizes": verification.sizes}
    failures = (f"[verify.{name}] {finding['message']}" for finding in facts["findings"])
    notices = (f"[verify.{name}] {notice}" for notice in dict.fromkeys(verification.notices))
    return Assessment(facts, tuple(failures), tuple(notices))


def _equipped(runtime: Runtime, benches: Benches, directory: Path) -> Runtime:
    """Adds what the runtimes that read more than an ONNX file need to know of this run."""
    section, folder = benches.section, benches.folder.absolute()
    if runtime.name == "command":
        return runtime.with_options(command=section.command, directory=str(directory.absolute()), export=str(folder))
    if runtime.export_type:
        (plan := benches.scratch / "plan.zip").write_bytes(save_plans(Plans((benches.plan,))))
        keys = TypeAdapter(type(benches.exporter)).dump_python(benches.exporter, mode="json")
        return runtime.with_options(keys=keys, plan=str(plan), folder=str(folder))
    return runtime


class _Verification:
    def __init__(self, section: Verify, benches: Mapping[str, Benches], reference: Child) -> None:
        self._section = section
        self._benches = benches
        self._reference = reference
        self._ran: dict[tuple[str, Path, str], bool] = {}
        self.records: dict[str, Record] = {}
        self.findings: list[Finding] = []
        self.notices: list[str] = []
        self._enrol(reference)

    @property
    def sizes(self) -> list[str]:
        return list(dict.fromkeys(size for _, _, size in self._ran))

    def examine(self, child: Child) -> None:
        choice, tolerances = self._enrol(child)
        if choice.origin == "float":
            unable = next(each.runtime.name for each in (child, self._reference) if each.runtime.forms == {choice.form})
            self.notices.append(f"{unable} takes only float32 models, so it runs the float model behind the export")
        for bench in self._benches_for(child).of(choice):
            ran = [self._run_shipped(bench, each, tolerances) for each in (self._reference, child)]
            if all(ran) and child is not self._reference:
                trace = Trace(bench, self._reference, child)
                finding = first_divergence(trace, tolerances)
                self.records[child.runtime.name].add(trace, finding)
                self.findings += filter(None, [finding])
                self.notices += trace.notices

    def _benches_for(self, child: Child) -> Benches:
        return self._benches[(child if child.runtime.export_type else self._reference).runtime.name]

    def _enrol(self, child: Child) -> tuple[Choice, Tolerances]:
        child.start()
        pair = self._reference.runtime, child.runtime
        choice = self._benches_for(child).choose(*pair)
        tolerances = Tolerances(self._section, choice.form, any(runtime.computes_half for runtime in pair))
        self.records[child.runtime.name] = Record(choice.origin, str(tolerances.precision), child.version)
        return choice, tolerances

    def _run_shipped(self, bench: Bench, child: Child, tolerances: Tolerances) -> bool:
        """Run the untouched model, once for each runtime, and note what is wrong with that runtime alone."""
        key = child.runtime.name, bench.file, bench.size
        if key not in self._ran:
            self._ran[key] = False
            try:
                with bench.shipped_model(child) as model:
                    self._check_outputs(bench, child, tolerances)
                    self._check_memory(bench, model)
                self._ran[key] = True
            except RuntimeFaultError as fault:
                self.findings.append(explain_failure(bench, child, fault))
        return self._ran[key]

    def _check_outputs(self, bench: Bench, child: Child, tolerances: Tolerances) -> None:
        name = child.runtime.name
        for point in bench.output_points:
            if any(point.tensor not in outputs for outputs in bench.shipped(child)):
                raise RuntimeFaultError("refusal", f"{name} returns no output {point.name}")
            found, usual = column(bench.shipped(child), point.tensor), column(bench.float_outputs, point.tensor)
            if fault := output_fault(found, usual, tolerances.resolution(point)):
                message = f"with inputs of {bench.size}, output {point.name} on {name} {fault[1]}"
                self.findings.append(Finding(name, fault[0], message, bench.size, point.name))

    def _check_memory(self, bench: Bench, model: Loaded) -> None:
        runtime = model.child.runtime
        known = any((finding.runtime, finding.kind) == (runtime.name, "leak") for finding in self.findings)
        if known or not self._section.repeats or not runtime.can_leak:
            return
        lost = leak_per_run(model, bench.feeds[0], self._section.repeats)
        if lost is None:
            self.notices.append(f"{runtime.name} runs this model too slowly to be watched for leaks")
        elif lost:
            message = f"{runtime.name} leaks memory: with inputs of {bench.size}, it grows {lost / 1024:.1f} KiB a run"
            self.findings.append(Finding(runtime.name, "leak", message, bench.size))
