"""Carries out a `[verify.NAME]` section."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from pipeline.export.base import Assessment, Exporter
from pipeline.progress import Progress, silent
from pipeline.quant.plan import Plan
from pipeline.quant.storage import save_plan
from pipeline.verify.bench import Bench, column
from pipeline.verify.benches import Benches, Choice, Inputs
from pipeline.verify.child import Child, RuntimeFaultError
from pipeline.verify.divergence import Comparison, Search
from pipeline.verify.failure import explain_failure
from pipeline.verify.findings import Finding, finite
from pipeline.verify.health import leak_per_run, output_fault
from pipeline.verify.reproducer import write_reproducer
from pipeline.verify.runtimes import Runtime
from pipeline.verify.sections import Verify
from pipeline.verify.tolerances import Tolerances


def verify(
    section: Verify,
    plan: Plan,
    exports: Mapping[str, Exporter],
    folder: Path,
    samples: Inputs,
    *,
    name: str,
    directory: Path = Path(),
    progress: Progress = silent,
) -> Assessment:
    """Run an export on the section's runtimes. Raises QuantiniError where one is missing or silently falls back.

    `folder` holds each export under its name, and gets any reproducers under `verify.NAME`. Commands run in
    `directory`.
    """
    export = section.export_name(exports)
    with tempfile.TemporaryDirectory(prefix="quantini-") as scratch, ExitStack() as stack:
        benches = Benches(section, plan, exports[export], folder / export, samples, Path(scratch))
        runtimes = [_equipped(each, benches, exports, directory) for each in section.listed_runtimes()]
        reference, *others = (stack.enter_context(Child(runtime, section.timeout)) for runtime in runtimes)
        verification = _Verification(section, benches, reference)
        for child in progress(others or [reference], f"Verifying {export}", len(others) or 1):
            verification.examine(child)
            child.close()
        return verification.assessment(export, name, folder)


def _equipped(runtime: Runtime, benches: Benches, exports: Mapping[str, Exporter], directory: Path) -> Runtime:
    """Adds what the runtimes that read more than an ONNX file need to know of this run."""
    section, folder = benches.section, benches.folder.absolute()
    if runtime.name == "command":
        return runtime.with_options(command=section.command, directory=str(directory.absolute()), export=str(folder))
    if runtime.name == "c" and (name := section.c_export_name(exports)):
        (plan := benches.scratch / "plan.zip").write_bytes(save_plan(benches.plan))
        keys = TypeAdapter(type(exports[name])).dump_python(exports[name], mode="json")
        return runtime.with_options(
            type=exports[name].TYPE, keys=keys, plan=str(plan), folder=str(folder.parent / name)
        )
    return runtime


@dataclass
class _Record:
    child: Child
    choice: Choice
    precision: str
    comparisons: list[Comparison] = field(default_factory=list)


class _Verification:
    def __init__(self, section: Verify, benches: Benches, reference: Child) -> None:
        self._section = section
        self._benches = benches
        self._reference = reference
        self._records: dict[str, _Record] = {}
        self._ran: dict[tuple[str, Choice, str], bool] = {}
        self._findings: list[Finding] = []
        self._notices: list[str] = []

    def examine(self, child: Child) -> None:
        reference = self._reference
        choice = self._benches.choose(reference.runtime, child.runtime)
        tolerances = Tolerances(
            self._section, choice.form, reference.runtime.computes_half or child.runtime.computes_half
        )
        own = self._benches.choose(reference.runtime)
        own_precision = Tolerances(self._section, own.form, reference.runtime.computes_half).precision
        self._records.setdefault(reference.runtime.name, _Record(reference, own, own_precision))
        record = self._records[child.runtime.name] = _Record(child, choice, tolerances.precision)
        self._note_model(child, choice)
        for bench in self._benches.of(choice):
            ran = [self._run_shipped(bench, choice, each, tolerances) for each in (reference, child)]
            if all(ran) and child is not reference:
                record.comparisons.append(comparison := Search(bench, reference, child, tolerances).run())
                self._findings += filter(None, [comparison.finding])
                self._notices += comparison.notices

    def _note_model(self, child: Child, choice: Choice) -> None:
        if choice.origin == "float":
            pair = " and ".join(dict.fromkeys([self._reference.runtime.name, child.runtime.name]))
            unable = next(each for each in (child, self._reference) if len(each.runtime.forms) == 1).runtime.name
            self._notices.append(
                f"{unable} takes only float32 models, so the float model behind the export is verified on {pair}"
            )

    def _run_shipped(self, bench: Bench, choice: Choice, child: Child, tolerances: Tolerances) -> bool:
        """Run the untouched model, once for each runtime, and note what is wrong with that runtime alone."""
        key = child.runtime.name, choice, bench.size
        if key not in self._ran:
            self._ran[key] = False
            try:
                with bench.shipped_model(child) as model:
                    self._check_outputs(bench, child, tolerances)
                    if self._section.repeats and child.runtime.stays_loaded:
                        self._note_leak(bench, child, leak_per_run(model, bench.feeds[0], self._section.repeats))
                self._ran[key] = True
            except RuntimeFaultError as fault:
                self._findings.append(explain_failure(bench, child, fault))
        return self._ran[key]

    def _check_outputs(self, bench: Bench, child: Child, tolerances: Tolerances) -> None:
        name = child.runtime.name
        for point in bench.output_points:
            if any(point.tensor not in outputs for outputs in bench.shipped(child)):
                raise RuntimeFaultError("refusal", f"{name} returns no output {point.name}")
            found, usual = column(bench.shipped(child), point.tensor), column(bench.float_outputs, point.tensor)
            if fault := output_fault(found, usual, tolerances.accumulated(point, 0).floor):
                message = f"with inputs of {bench.size}, output {point.name} on {name} {fault[1]}"
                self._findings.append(Finding(name, fault[0], message, bench.size, point.name))

    def _note_leak(self, bench: Bench, child: Child, per_run: float) -> None:
        name = child.runtime.name
        if per_run and not any((each.runtime, each.kind) == (name, "leak") for each in self._findings):
            message = f"{name} leaks memory: with inputs of {bench.size}, it grows by {per_run / 1024:.1f} KiB a run"
            self._findings.append(Finding(name, "leak", message, bench.size))

    def assessment(self, export: str, name: str, folder: Path) -> Assessment:
        findings = sorted(self._findings, key=lambda finding: finding.kind != "divergence")
        entries = [self._entry(finding, folder, f"verify.{name}") for finding in findings]
        facts = {
            "first_divergence": _first_divergence(findings),
            "passed": not findings,
            "export": export,
            "reference": self._reference.runtime.name,
            "samples": min(self._section.samples, len(self._benches.samples)),
            "sizes": list(dict.fromkeys(size for _, _, size in self._ran)),
            "runtimes": {runtime: self._summary(record) for runtime, record in self._records.items()},
            "findings": entries,
        }
        failures = (f"[verify.{name}] {entry['message']}" for entry in entries)
        return Assessment(
            facts, tuple(failures), tuple(f"[verify.{name}] {each}" for each in dict.fromkeys(self._notices))
        )

    def _entry(self, finding: Finding, folder: Path, parent: str) -> dict[str, Any]:
        if finding.reproducer is None:
            return finding.as_json(finding.message, None)
        runtimes = self._reference.runtime.name, finding.runtime
        versions = {runtime: self._records[runtime].child.version for runtime in runtimes}
        target = folder / parent / re.sub(r"[^\w.-]", "_", f"{finding.runtime}-{finding.size}")
        while target.exists():
            target = target.with_name(f"{target.name}_")
        path = write_reproducer(finding, versions, target).relative_to(folder).as_posix()
        return finding.as_json(f"{finding.message}. Reproducer: {path}", path)

    def _summary(self, record: _Record) -> dict[str, Any]:
        findings = [finding for finding in self._findings if finding.runtime == record.child.runtime.name]
        comparisons = record.comparisons or [Comparison()]
        shown = next((each for each in comparisons if each.finding), comparisons[0])
        return {
            "version": record.child.version,
            "passed": not findings,
            "model": record.choice.origin,
            "precision": str(record.precision),
            "first_divergence": _first_divergence(findings),
            "output_sqnr_db": finite(min(each.output_sqnr_db for each in comparisons)),
            "tensors_compared": len(shown.tensors),
            "tensors": shown.tensors,
        }


def _first_divergence(findings: list[Finding]) -> str | None:
    return next((finding.tensor for finding in findings if finding.kind == "divergence"), None)
