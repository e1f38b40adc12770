"""From a plan to a program: one handler for each operator."""

from collections.abc import Callable, Mapping

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower import indexing, layers, layout, logic, norms, pointwise, pools, recurrent, resize
from pipeline.backends.c.lower.builder import Builder, Node, Symbol, unsigned
from pipeline.backends.c.lower.encode import encoded
from pipeline.backends.c.lower.refusals import FIXES, OTHER_FORMAT, Refusals
from pipeline.backends.c.program import Program, State, Tensor, needed_ops
from pipeline.backends.c.settings import Rescaling
from pipeline.ops import pointwise as pointwise_ops
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph import plan as qgraph
from pipeline.qgraph.backend import Backend, Compute, Form, Kernels
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import SPLIT_INPUT, Plan
from pipeline.recipe.spec import Spec, format_shape
from pipeline.support.errors import ModelError, Problem

_RECURRENT = ("GRU", "LSTM", "RNN")
HANDLERS: Mapping[str, Callable[[Builder, Node], Symbol | list[Symbol]]] = {
    "Conv": layers.conv,
    "ConvTranspose": layers.conv_transpose,
    "Gemm": layers.gemm,
    "MatMul": layers.matmul,
    **dict.fromkeys(_RECURRENT, recurrent.recurrent),
    "MaxPool": pools.max_pool,
    "AveragePool": pools.average_pool,
    **dict.fromkeys(pools.REDUCTIONS, pools.reduction),
    **dict.fromkeys(pointwise_ops.ENTRIES, pointwise.pointwise),
    **dict.fromkeys(logic.FUNCTIONS, logic.select),
    "Trilu": logic.triangle,
    "Cast": logic.cast,
    **dict.fromkeys(("Softmax", "LogSoftmax"), norms.softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), norms.layer_norm),
    **dict.fromkeys(("InstanceNormalization", "GroupNormalization"), norms.group_norm),
    "LpNormalization": norms.lp_norm,
    "BatchNormalization": norms.batch_norm,
    **dict.fromkeys(("Identity", "Dropout"), layout.identity),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), layout.squeeze),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), layout.move_blocks),
    "Reshape": layout.reshape,
    "Flatten": layout.flatten,
    "Transpose": layout.transpose,
    "Expand": layout.expand,
    "Tile": layout.tile,
    "Slice": layout.slice_,
    "Split": layout.split,
    "Gather": indexing.gather,
    **dict.fromkeys(("GatherElements", "GatherND"), indexing.gather_elements),
    **dict.fromkeys(("ScatterElements", "ScatterND"), indexing.scatter),
    "Concat": layout.concat,
    "Pad": layout.pad,
    "Resize": resize.resize,
    SPLIT_INPUT: layout.split_input,
}
_ALONG_ROWS = ("Softmax", *(f"{kind}Normalization" for kind in ("Layer", "RMS", "Instance", "Group", "Lp")))
_FLOAT_LAYER = {Compute.WEIGHT_ONLY: 1.2, Compute.FLOAT: 1.0}
_LAYER = {Compute.INT8: 0.25, Compute.INT16: 0.6, **_FLOAT_LAYER}
BACKEND = Backend(
    {
        **dict.fromkeys(HANDLERS, Kernels({Compute.INT8: 0.25, Compute.INT16: 0.5, Compute.FLOAT: 1.0})),
        **dict.fromkeys((*logic.FUNCTIONS, "LogSoftmax"), Kernels({Compute.FLOAT: 1.0})),
        **dict.fromkeys(
            _ALONG_ROWS, Kernels({Compute.INT8: 1.0, Compute.INT16: 1.0, Compute.FLOAT: 1.0}, (Form.INTEGER_ROWS,))
        ),
        **dict.fromkeys(("Conv", "ConvTranspose"), Kernels(_LAYER, (Form.PAIRED_SUMS,))),
        **dict.fromkeys(("Gemm", "MatMul"), Kernels(_LAYER, (Form.FLOAT_RESULT, Form.PAIRED_SUMS))),
        **dict.fromkeys(_RECURRENT, Kernels({Compute.INT8: 0.45, Compute.INT16: 0.45, **_FLOAT_LAYER})),
        "Gather": Kernels({Compute.INT8: 0.25, Compute.INT16: 0.5, **_FLOAT_LAYER}),
    }
)
_EXACT_PORTS = ("uint8", "int8", "uint16", "int16")
"""Inputs that arrive as they are. Other whole numbers, and truth values, arrive as floats."""
_WHOLE_ARITHMETIC = ("Add", "Sub", "Mul", "Neg", "Abs", "Min", "Max", "Clip", "Relu")
_ARITHMETIC = (*pointwise_ops.ENTRIES, "MatMul", "Gemm", "ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


def lower(plan: Plan, mode: Rescaling = Rescaling.FIXED_POINT) -> Program:
    """Raises a ModelError that names every input and node that C cannot take."""
    lowering = _Lowering(plan, mode)
    try:
        return lowering.run()
    except UnsupportedError as error:  # Float steps wait until they are read, perhaps by an output.
        raise ModelError(
            f"{lowering.builder.name} cannot be exported to C: {error}", fix=error.fix or OTHER_FORMAT
        ) from error


class _Lowering:
    def __init__(self, plan: Plan, mode: Rescaling) -> None:
        self.plan, self.builder = plan, Builder(mode)
        self.symbols: dict[str, Symbol] = {**plan.known(), **plan.constants}
        self.problems: list[Problem] = []
        self.refusals = Refusals(plan.nodes)

    def run(self) -> Program:
        wanted = {name: spec for name, spec in self.plan.inputs.items() if name not in self.plan.constants}
        ports = {name: port for name, spec in wanted.items() if (port := self._input(name, spec))}
        for node in self.plan.nodes:
            self._visit(node)
        if problems := [*self.problems, *self.refusals.problems()]:
            raise ModelError(*problems)
        state = tuple(self._state(name, source, ports.pop(name)) for name, source in self.plan.state.items())
        names = self.plan.outputs
        results = [name for name in names if name not in self.plan.state.values()] or names
        outputs = {name: self._output(name) for name in results}
        needed = needed_ops(self.builder.ops, [*outputs.values(), *(each.after for each in state)])
        named = {name: symbol for name, symbol in self.symbols.items() if isinstance(symbol, Tensor)}
        return Program(needed, ports, outputs, state, named)

    def _encoding(self, name: str) -> Encoding | None:
        return unsigned(self.plan.activations[name]) if name in self.plan.activations else None

    def _input(self, name: str, spec: Spec) -> Tensor | None:
        if None in spec.shape:
            message = f"the input {name} is {format_shape(spec.shape)} {spec.dtype}, and C needs every size fixed"
            self.problems.append(Problem(message, fix="give every size in [sp], and pad or crop the data to it"))
            return None
        self.builder.name = name
        shape = [size or 0 for size in spec.shape]
        if name in self.plan.state:
            port = held = self.builder.new(shape, self._encoding(name))
        elif spec.dtype in _EXACT_PORTS:
            port = held = self.builder.new(shape, Encoding(spec.dtype, 1.0, 0))
        else:
            port = held = self.builder.new(shape, self.plan.activations.get(name) if self.plan.integer_io else None)
        if port.encoding and port.encoding.limits[0]:
            held = self.builder.emit(ops.FlipSign((port,), self.builder.new(shape, unsigned(port.encoding))))
        self._bind(name, held)
        return port

    def _output(self, name: str) -> Tensor:
        self.builder.name = name
        encoding = self.plan.activations.get(name)
        if not (self.plan.integer_io and encoding):
            return self.builder.real(self.symbols[name])
        quantized = encoded(self.builder, self.symbols[name], unsigned(encoding))
        if encoding.limits[0] == 0:
            return quantized
        return self.builder.emit(ops.FlipSign((quantized,), self.builder.new(quantized.shape, encoding)))

    def _state(self, name: str, source: str, before: Tensor) -> State:
        self.builder.name, symbol = source, self.symbols[source]
        after = encoded(self.builder, symbol, before.encoding) if before.encoding else self.builder.real(symbol)
        return State(name, source, before, self.builder.reshape(after, before.shape))

    def _bind(self, name: str, symbol: Symbol) -> None:
        encoding = self._encoding(name)
        self.symbols[name] = encoded(self.builder, symbol, encoding) if encoding else symbol

    def _visit(self, node: qgraph.Node) -> None:
        """A node after a failed one is skipped, but its operator is still looked up, so that one report names all."""
        if all(name in self.symbols for name in node.outputs if name):
            return  # Known in advance.
        self.builder.name = node.key
        try:
            if node.operator not in HANDLERS or node.domain not in ("", qgraph.DOMAIN):
                raise UnsupportedError("C has no such operator", FIXES.get(node.operator, ""))
            if all(name in self.symbols for name in node.inputs if name):
                for name, result in zip(node.outputs, self._handle(node), strict=False):
                    self.builder.name = name
                    self._bind(name, result)
        except UnsupportedError as error:
            self.refusals.add(node, error)

    def _dtype(self, name: str) -> str:
        return self.plan.edges[name].dtype if name in self.plan.edges else ""

    def _handle(self, planned: qgraph.Node) -> list[Symbol]:
        inputs = [self.symbols[name] if name else None for name in planned.inputs]
        node = Node(planned, inputs, [self._encoding(name) for name in planned.outputs], self._dtype(planned.inputs[0]))
        result = _handler(node, self._dtype(planned.outputs[0]))(self.builder, node)
        results = result if isinstance(result, list) else [result]
        if any(planned.outputs[len(results) :]):
            raise UnsupportedError(f"C does not compute its output {len(results)}")
        return results if planned.clamp == qgraph.NO_CLAMP else [pointwise.clamped(self.builder, node, results[0])]


def _handler(node: Node, result_dtype: str) -> Callable[[Builder, Node], Symbol | list[Symbol]]:
    """Floats can stand for whole numbers only where nothing is truncated and nothing wraps round."""
    if "int" not in result_dtype or node.operator not in _ARITHMETIC:
        return HANDLERS[node.operator]
    if node.operator in ("Min", "Max", "Clip") or (
        node.operator in _WHOLE_ARITHMETIC and result_dtype in ("int32", "int64")
    ):
        return pointwise.in_float
    raise UnsupportedError(f"it computes in {result_dtype}", fix="cast its inputs to float32 first")
