"""The sizes of a model's tensors: as it declares them, and as they follow from given inputs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx

from pipeline.model.parts import Anatomy
from pipeline.recipe.spec import Array, Shape, Spec, format_shape
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError

_SHAPE_DATA = 256
"""Weights with more values than this cannot be shapes or axes, so inference needs only their size."""
_TRIAL_VALUES = 1 << 28


def declared(values: Iterable[onnx.ValueInfoProto]) -> dict[str, Spec]:
    """Sizes that are symbolic, missing, 0 or -1 are open. With no rank declared, the shape is empty."""
    specs = {}
    for value in values:
        tensor = value.type.tensor_type
        if value.type.WhichOneof("value") not in ("tensor_type", None) or tensor.elem_type == onnx.TensorProto.STRING:
            fix = "export the model with plain tensors, or cut an output's last node off with Ignore"
            raise ModelError(f"{value.name} is a sequence, map or text, and not a tensor of numbers", fix=fix)
        specs[value.name] = Spec(_shape(value), _dtype_name(tensor.elem_type))
    return specs


def _shape(value: onnx.ValueInfoProto) -> Shape:
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim)


def has_rank(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.HasField("shape"))


def infer(model: onnx.ModelProto, shapes: Mapping[str, Shape] | None = None) -> dict[str, onnx.ValueInfoProto]:
    """What ONNX can work out for each tensor, from the given input shapes or else the declared ones."""
    light = _without_weights(model, shapes or {})
    try:
        graph = onnx.shape_inference.infer_shapes(light, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        graph = light.graph
    return {value.name: value for value in (*graph.value_info, *graph.input) if value.type.tensor_type.elem_type}


class TensorSizes:
    """Every tensor's spec for one sample. Inference answers where it can, and a trial on zeros where it cannot."""

    def __init__(self, model: onnx.ModelProto, inputs: Mapping[str, Spec], constants: Mapping[str, Array]) -> None:
        self._model = model
        self._inputs = inputs
        self._constants = constants
        self._tried: set[str] = set()
        self._measured: dict[str, Spec] = {}
        own = declared(model.graph.input)
        firsts = {name: own[name].shape[0] for name, s in inputs.items() if own[name].shape and s.shape[:1] == (1,)}
        self.fixed_batch = max(filter(None, firsts.values()), default=None)
        """The batch size that the model insists on, if any."""
        self._shapes = {
            name: (firsts[name] or self.fixed_batch or 1, *spec.shape[1:]) if name in firsts else spec.shape
            for name, spec in inputs.items()
        }

    def of(self, names: Iterable[str], *, prove: bool = False) -> dict[str, Spec]:
        """With `prove`, the model is run even if inference knows the answer. Raises ModelError if it cannot run."""
        names = list(names)
        known = {value.name: value for value in self._model.graph.output} | self._inferred
        specs = declared(known.get(name, onnx.ValueInfoProto(name=name)) for name in names)
        unsure = [name for name in names if name not in self._inferred or not has_rank(known[name])]
        if prove or unsure or any(None in spec.shape for spec in specs.values()):
            if not self._tried.issuperset(names):
                self._measured |= self._trial(names)
                self._tried.update(names)
            specs |= {name: self._measured[name] for name in names if name in self._measured}
        return {name: self._one_sample(spec) for name, spec in specs.items()}

    @cached_property
    def anatomy(self) -> Anatomy:
        tensors = (value for value in self._inferred.values() if has_rank(value))
        return Anatomy(self._model, {value.name: _shape(value) for value in tensors})

    @cached_property
    def _inferred(self) -> dict[str, onnx.ValueInfoProto]:
        return infer(self._model, self._shapes)

    def _one_sample(self, spec: Spec) -> Spec:
        batched = spec.shape[:1] == (self.fixed_batch,) and self.fixed_batch
        return replace(spec, shape=(1, *spec.shape[1:])) if batched else spec

    def _zeros(self) -> dict[str, Array]:
        shapes = self._shapes.items()
        return {name: np.zeros([size or 1 for size in shape], self._inputs[name].dtype) for name, shape in shapes}

    def _trial(self, names: list[str]) -> dict[str, Spec]:
        sizes = [math.prod(size or _TRIAL_VALUES + 1 for size in shape) for shape in self._shapes.values()]
        zeros = {} if max(sizes) > _TRIAL_VALUES else self._zeros()
        session = None
        try:
            session = Session(self._model, [name for name in names if name not in self._inputs], optimize=False)
            results = session.call(zeros | dict(self._constants)) if zeros else {}
        except ModelError as error:
            # Zero may be no valid length or index, so with integer inputs a failed run proves nothing.
            if session and any(value.dtype.kind != "f" for name, value in zeros.items() if name not in self._constants):
                return {}
            if session or "ShapeInferenceError" in str(error):
                given = ", ".join(f"{name} of {format_shape(shape)}" for name, shape in self._shapes.items())
                raise CannotRunError(f"the model cannot run on {given}", str(error)) from error
            raise
        arrays = {name: results[name] for name in names if isinstance(results.get(name), np.ndarray)}
        return {name: Spec(array.shape, array.dtype.name) for name, array in arrays.items()}


class CannotRunError(ModelError):
    """The model fails on inputs of the given sizes. The second problem is the runtime's own words."""


def _dtype_name(element_type: int) -> str:
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(element_type or onnx.TensorProto.FLOAT).name)
    except KeyError:
        raise ModelError(f"the model uses the unknown tensor type {element_type}", fix="export it again") from None


def _without_weights(model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> onnx.ModelProto:
    """A copy that is quick to serialize, without the stored sizes, which exporters often leave stale."""
    light = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    light.graph.node.extend(model.graph.node)
    for value in model.graph.input:
        shape = shapes.get(value.name, declared([value])[value.name].shape if has_rank(value) else None)
        light.graph.input.append(
            onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape)
        )
    for weight in model.graph.initializer:
        if math.prod(weight.dims) <= _SHAPE_DATA:
            light.graph.initializer.append(weight)
        else:
            light.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    return light
