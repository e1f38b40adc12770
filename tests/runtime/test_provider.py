"""The execution provider is handed down from a run's options."""

import onnx
import onnxruntime
import pytest

from pipeline.engine.options import Timing
from pipeline.runtime.session import ExecutionProvider, Session
from pipeline.support.errors import ModelError
from tests.engine.conftest import project  # noqa: F401
from tests.verify.helpers import residual

OTHER = ExecutionProvider("OtherExecutionProvider", (("device_id", "1"),))


@pytest.fixture
def opened(monkeypatch):
    """The providers and operators of each session. Any provider starts, and computes on the CPU."""
    sessions = []

    class Pretending(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **more):
            super().__init__(model, options, ["CPUExecutionProvider"], **more)
            self.asked = providers
            proto = onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model)
            # The count of fused layers runs nothing, and whether a profile is taken depends on the timing.
            if not options.optimized_model_filepath and not options.enable_profiling:
                sessions.append((providers, {node.op_type for node in proto.graph.node}))

        def get_providers(self):
            return [name for name, _ in self.asked]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Pretending)
    return sessions


def test_another_provider_calibrates_scores_and_times_and_shares_no_cached_result(project, opened):  # noqa: F811
    def quantized_sessions(**options):
        opened.clear()
        result = project.run(latency=Timing.CACHED, **options)
        return result, [providers for providers, operators in opened if "QuantizeLinear" in operators]

    _, on_cpu = quantized_sessions()
    assert len(on_cpu) > 1
    assert quantized_sessions()[1] == []

    result, on_other = quantized_sessions(execution_provider=OTHER)

    assert on_other == [[(OTHER.name, {"device_id": "1"})]] * len(on_cpu)
    assert result.float.latency.runtime == result.exports["onnx"].latency.runtime
    assert result.float.latency.runtime.endswith(OTHER.name)


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("name", ["CANNExecutionProvider", OTHER.name])
def test_a_missing_provider_is_an_error_and_never_the_cpu_in_silence(name):
    with pytest.raises(ModelError, match=name):
        Session(residual(), on=ExecutionProvider(name))
