"""What ONNX Runtime's integer kernels leave out, and what they do on this machine to full-range weights."""

from collections import Counter

import numpy as np

from pipeline.backends.onnx.backend import INT8
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import SAFE_BITS
from pipeline.qgraph.plan import Plan
from pipeline.quant.scheme import Scheme

_TERMS = 64


def without_integer_kernels(plan: Plan) -> list[str]:
    """The activation functions that ONNX Runtime computes in float even between integer layers, counted by type."""
    counts = Counter(node.operator for node in plan.nodes if INT8.kernels(node.operator).costs.get(Compute.INT8, 0) > 1)
    return [f"{count} x {name} (ONNX Runtime has no int8 kernel)" for name, count in counts.most_common()]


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
