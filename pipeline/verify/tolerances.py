"""What a healthy runtime stays within at each precision."""

from dataclasses import dataclass

from pipeline.verify.difference import Tolerance
from pipeline.verify.graph import Part, Point
from pipeline.verify.runtimes import Form
from pipeline.verify.sections import Verify

# The floors let approximations of Sigmoid and the like pass where the whole tensor is near zero.
_NODE = {Form.FLOAT32: Tolerance(70, 1e-6), Form.FLOAT16: Tolerance(30, 2.0**-10)}
_OUTPUT = {Form.FLOAT32: Tolerance(60, 1e-6), Form.FLOAT16: Tolerance(25, 2.0**-10), Form.INT8: Tolerance(20, 1e-6)}
_BELOW_QUANTIZATION_NOISE = 10


@dataclass(frozen=True)
class Tolerances:
    section: Verify
    form: Form
    computes_half: bool

    @property
    def precision(self) -> Form:
        return Form.FLOAT16 if self.form is Form.FLOAT32 and self.computes_half else self.form

    def node(self, point: Point, part: Part | None = None) -> Tolerance:
        """For one node that is given the same inputs on both runtimes."""
        steps = (self.section.max_steps + 0.5) * point.step
        if part is not None and part.rounds_inside:
            return Tolerance(_OUTPUT[Form.INT8].min_sqnr, steps)
        if point.step:
            return Tolerance(floor=steps)
        usual = _NODE[Form.FLOAT16 if self.computes_half or self.form is Form.FLOAT16 else Form.FLOAT32]
        return usual if self.section.min_node_sqnr is None else Tolerance(self.section.min_node_sqnr)

    def accumulated(self, point: Point, quantized_sqnr: float) -> Tolerance:
        """For all the error up to `point`. `quantized_sqnr` is the reference's own against the float model.

        One code that rounds the other way sets off more in each later layer, until two healthy int8 runs are as far
        from each other as each is from float.
        """
        if self.section.min_sqnr is not None:
            return Tolerance(self.section.min_sqnr)
        usual = _OUTPUT[self.precision]
        if self.form is not Form.INT8:
            return usual
        min_sqnr = min(usual.min_sqnr, max(quantized_sqnr - _BELOW_QUANTIZATION_NOISE, 0))
        return Tolerance(min_sqnr, max(usual.floor, (self.section.max_steps + 0.5) * point.step))
