"""What a healthy runtime stays within at each precision."""

from dataclasses import dataclass

from pipeline.runtime.runtimes import Form
from pipeline.verify.difference import Tolerance
from pipeline.verify.graph import Part, Point
from pipeline.verify.sections import Verify

_NODE_SQNR = {Form.FLOAT32: 70, Form.FLOAT16: 30}
_OUTPUT_SQNR = {Form.FLOAT32: 60, Form.FLOAT16: 25, Form.INT8: 20}
_BELOW_QUANTIZATION_NOISE = 10
# The absolute error of a runtime's Sigmoid and the like, which counts where a whole tensor is near zero.
_APPROXIMATION = {Form.FLOAT32: 1e-6, Form.FLOAT16: 2.0**-9}
# Values this small may be flushed to zero. Where that matters, an output shows it and the search comes back to them.
_NEGLIGIBLE = {Form.FLOAT32: 1e-30, Form.FLOAT16: 2.0**-14}


@dataclass(frozen=True)
class Tolerances:
    section: Verify
    form: Form
    computes_half: bool

    @property
    def precision(self) -> Form:
        return Form.FLOAT16 if self.form is Form.FLOAT32 and self.computes_half else self.form

    @property
    def expects_noise(self) -> bool:
        return self.precision is not Form.FLOAT32 and self.section.min_sqnr is None

    def resolution(self, point: Point) -> float:
        """The largest error that says nothing about a runtime, however small the values."""
        approximation = _APPROXIMATION[self._floats] if point.approximated else 0.0
        return max(approximation, (self.section.max_steps + 0.5) * point.step)

    def node(self, point: Point, part: Part | None = None) -> Tolerance:
        """For one node that is given the same inputs on both runtimes."""
        floor = self.resolution(point)
        if part is not None and part.rounds_inside:
            return Tolerance(_OUTPUT_SQNR[Form.INT8], floor)
        if point.step:
            return Tolerance(floor=floor)
        if self.section.min_node_sqnr is not None:
            return Tolerance(self.section.min_node_sqnr)
        return Tolerance(_NODE_SQNR[self._floats], max(floor, _NEGLIGIBLE[self._floats]))

    def accumulated(self, point: Point, quantized_sqnr: float) -> Tolerance:
        """For all the error up to `point`. `quantized_sqnr` is the reference's own against the float model.

        One code that rounds the other way sets off more in each later layer, until two healthy int8 runs are as far
        from each other as each is from float.
        """
        if self.section.min_sqnr is not None:
            return Tolerance(self.section.min_sqnr)
        min_sqnr: float = _OUTPUT_SQNR[self.precision]
        if self.form is Form.INT8:
            min_sqnr = min(min_sqnr, max(quantized_sqnr - _BELOW_QUANTIZATION_NOISE, 0))
        return Tolerance(min_sqnr, self.resolution(point))

    @property
    def _floats(self) -> Form:
        return Form.FLOAT16 if self.computes_half or self.form is Form.FLOAT16 else Form.FLOAT32
