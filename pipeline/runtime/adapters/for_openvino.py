"""OpenVINO on the CPU."""

from typing import Any

import openvino

# Some CPUs would otherwise compute in bfloat16, or quantize activations on the fly.
_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "INFERENCE_NUM_THREADS": "1"}


def version(options: dict[str, Any]) -> str:
    return str(openvino.__version__).partition("-")[0]


def load(model: str, feeds: dict[str, Any], outputs: list[str], options: dict[str, Any]) -> Any:
    core = openvino.Core()
    network = core.read_model(model)
    used = [name for name in feeds if any(name in port.get_names() for port in network.inputs)]
    network.reshape({name: list(feeds[name].shape) for name in used})
    request = core.compile_model(network, "CPU", _SETTINGS).create_infer_request()

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        request.infer({name: inputs[name] for name in used})
        return {name: request.get_output_tensor(index).data.copy() for index, name in enumerate(outputs)}

    return run
