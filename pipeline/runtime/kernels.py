"""What ONNX Runtime really runs for a model, once it has fused and folded what it can."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from pipeline.ir.reading import graphs
from pipeline.runtime.session import Session

_STATIC = ("QLinearConv", "QLinearConvTranspose", "QLinearMatMul", "QGemm", "ConvInteger")
_FLOAT_RESULT = ("MatMulInteger", "MatMulIntegerToFloat")
_DYNAMIC = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_FLOAT = ("Conv", "FusedConv", "ConvTranspose", "Gemm", "FusedGemm", "MatMul", "FusedMatMul", "LSTM", "GRU", "RNN")


@dataclass(frozen=True)
class LayerKernels:
    int8: int
    """The layers that multiply integers."""
    dynamic: int
    """Those of them whose input is quantized at each inference."""
    dequantizing: tuple[str, ...]
    """Float layers whose weights are dequantized at each inference, as `name (operator)`."""


def layer_kernels(model: Path) -> LayerKernels:
    """On the CPU provider, before the changes of layout, which depend on the CPU and leave each layer's type alone."""
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        Session(model, save_optimized=Path(folder, "optimized.onnx"))
        nodes = [node for graph in graphs(onnx.load(Path(folder, "optimized.onnx")).graph) for node in graph.node]
    makers = {name: node.op_type for node in nodes for name in node.output}
    integer = [node for node in nodes if node.op_type in (*_STATIC, *_FLOAT_RESULT, *_DYNAMIC)]
    dynamic = [n for n in integer if n.op_type in _DYNAMIC or makers.get(n.input[0]) == "DynamicQuantizeLinear"]
    stored = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear" and node.input[0] not in makers}
    dequantizing = (node for node in nodes if node.op_type in _FLOAT and node.input[1] in stored)
    return LayerKernels(len(integer), len(dynamic), tuple(f"{node.name} ({node.op_type})" for node in dequantizing))
