import onnx_ir as ir
import pytest

from pipeline.quant.calibration.chunks import plan_chunks
from tests.graphs import Builder, request_for


@pytest.mark.parametrize("recordings", [2, 6, 13, 96])
def test_a_recording_is_either_fitted_or_held_back(recordings):
    b = Builder(4, 8)
    model = b.model(b.conv("x", 4, 4))
    request = request_for(model, b.samples(96))
    request.samples.group = lambda index: index % recordings

    chunks = plan_chunks(ir.serde.deserialize_model(model), request)

    seen, held = ([index for span in each.spans for index in span] for each in (chunks.seen(), chunks.held_back()))
    assert sorted(seen + held) == list(range(96))
    assert {index % recordings for index in seen}.isdisjoint(index % recordings for index in held)
    assert 96 / 5 <= len(held) <= 96 / 2
