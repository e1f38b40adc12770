"""Which layers ONNX Runtime's integer kernels take, and what they do on this machine to full-range weights."""

from dataclasses import replace

import numpy as np

from pipeline.qgraph.encoding import SAFE_BITS
from pipeline.quant.request import Findings
from pipeline.quant.scheme import Scheme
from pipeline.targets.base import Json

_TERMS = 64


def as_run(findings: Findings, facts: Json) -> Findings:
    """With the counts of the runtime's optimized graph in place of the plan's, where an export's `facts` have them."""
    told = (each.get("kernels") for each in facts.get("stages", {"": facts}).values())
    found = [each for each in told if isinstance(each, dict)]  # The C export tells only its kernels' name.
    if not found:
        return findings
    int8, dynamic = (sum(each[key] for each in found) for key in ("int8", "dynamic"))
    unfused = [name for each in found for name in each["dequantizing"]] if int8 < findings.int8_layers else []
    return replace(
        findings,
        int8_layers=int8,
        dynamic_layers=dynamic,
        weight_only_layers=findings.weight_only_layers + min(len(unfused), max(findings.int8_layers - int8, 0)),
        float_operators=tuple(dict.fromkeys([*unfused, *findings.float_operators])),
    )


def saturation_notice(scheme: Scheme) -> str:
    """A warning if this CPU cannot be trusted with the scheme; else nothing."""
    if scheme.saturation_safe or scheme.weight_bits <= SAFE_BITS or not sums_saturate():
        return ""
    return (
        "on this CPU, ONNX Runtime's integer sums can saturate with full-range weights, so the ONNX file's figures, "
        "and with them the budgets, may be far worse than on Arm, on x86 with VNNI, on a GPU or in the C export"
        "\n  fix: if the model must run on such a CPU, put Portable in [quantization] Profile, in place of FullRange "
        "or beside Symmetric; otherwise run the recipe on a CPU like the target"
    )


def sums_saturate() -> bool:
    """Whether ONNX Runtime adds uint8 x int8 products in 16 bits here, as it does on x86 without VNNI."""
    import onnx

    from pipeline.runtime.session import Session

    header = '<ir_version: 7, opset_import: ["": 13]>'
    model = onnx.parser.parse_model(
        f"{header} probe (uint8[M,K] a, int8[K,N] b) => (int32[M,N] y) {{ y = MatMulInteger(a, b) }}"
    )
    feeds = {"a": np.full((_TERMS, _TERMS), 255, np.uint8), "b": np.full((_TERMS, _TERMS), 127, np.int8)}
    return bool(np.any(Session(model).call(feeds)["y"] != 255 * 127 * _TERMS))
