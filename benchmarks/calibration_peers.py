"""One peer's whole job, for calibration.py: python calibration_peers.py PEER MODEL STIMULI.npz OUT.onnx"""

import os
import sys
import time

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")

import numpy as np
import onnx


def load(model_file, stimuli_file):
    model = onnx.load(model_file)
    constants = {tensor.name for tensor in model.graph.initializer}
    [source] = [value for value in model.graph.input if value.name not in constants]
    stimuli = np.load(stimuli_file)["stimuli"]
    rank = len(source.type.tensor_type.shape.dim)
    return model, [{source.name: each.reshape(1, *each.shape[1 - rank :])} for each in stimuli]


def with_per_channel_opset(model):
    [opset] = {each.version for each in model.opset_import if each.domain in ("", "ai.onnx")}
    return model if opset >= 13 else onnx.version_converter.convert_version(model, 13)


def float_pass(model, feeds, out):
    """Prints the seconds for each sample in a default session, which uses every core."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    session.run(None, feeds[0])
    started = time.perf_counter()
    for feed in feeds:
        session.run(None, feed)
    print((time.perf_counter() - started) / len(feeds))


def percentile(model, feeds, out):
    from onnxruntime.quantization import CalibrationDataReader, CalibrationMethod, quant_pre_process, quantize_static

    class Reader(CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    # Its pre-processing turns Constant nodes into the initializers that it can quantize.
    onnx.save(with_per_channel_opset(model), out)
    quant_pre_process(out, f"{out}.prepared", skip_symbolic_shape=True)
    quantize_static(f"{out}.prepared", out, Reader(), calibrate_method=CalibrationMethod.Percentile)


def nncf_defaults(model, feeds, out):
    import nncf

    onnx.save(nncf.quantize(with_per_channel_opset(model), nncf.Dataset(feeds), subset_size=len(feeds)), out)


if __name__ == "__main__":
    peer, model_file, stimuli_file, out_file = sys.argv[1:]
    {"float": float_pass, "percentile": percentile, "nncf": nncf_defaults}[peer](
        *load(model_file, stimuli_file), out_file
    )
