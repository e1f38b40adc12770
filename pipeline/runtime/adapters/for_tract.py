"""tract, on the model as it is or after tract's own conversion to half floats."""

from typing import Any

import numpy as np
import tract


def version(options: dict[str, Any]) -> str:
    return str(tract.version())


def load(model: str, feeds: dict[str, Any], outputs: list[str], options: dict[str, Any]) -> Any:
    typed = _with_fixed_sizes(model, feeds)
    half = options.get("half", False)
    if half:
        typed.transform("f32_to_f16")
    runnable = typed.into_runnable()

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        arrays = [inputs[name] for name in feeds]
        if half:
            arrays = [array.astype(np.float16) if array.dtype == np.float32 else array for array in arrays]
        return {name: result.to_numpy() for name, result in zip(outputs, runnable.run(arrays), strict=True)}

    return run


def _with_fixed_sizes(model: str, feeds: dict[str, Any]) -> Any:
    loaded = tract.onnx().load(model)
    for index, array in enumerate(feeds.values()):
        kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{array.dtype.itemsize * 8}"
        loaded.set_input_fact(index, ",".join([*map(str, array.shape), kind]))
    for index in range(loaded.output_count()):
        loaded.set_output_fact(index, None)
    return loaded.into_model()
