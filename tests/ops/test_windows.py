import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.ops.windows import sliding_window, transposed_window
from pipeline.runtime.session import Session
from tests.graphs import Builder

PADDING = st.one_of(
    st.sampled_from([{"auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]),
    st.builds(lambda pads: {"pads": pads}, st.lists(st.integers(0, 1), min_size=2, max_size=2)),
)


def run(op_type, signal, *weights, **attributes):
    b = Builder(1, len(signal))
    return Session(b.model(b.op(op_type, "x", *weights, out="y", **attributes))).call({"x": signal[None, None]})["y"][
        0, 0
    ]


@given(st.integers(4, 12), st.integers(2, 4), st.integers(1, 2), PADDING, st.booleans())
def test_a_sliding_window_reads_what_onnx_runtime_does(length, taps, stride, padding, ceil_mode):
    attributes = {
        "kernel_shape": [taps],
        "strides": [stride],
        "ceil_mode": int(ceil_mode and "pads" in padding),
        **padding,
    }
    signal = np.arange(length, dtype=np.float32)[::-1].copy()

    window = sliding_window(attributes, (taps,), (length,))

    starts = np.arange(window.size[0]) * stride - window.before[0]
    assert run("MaxPool", signal, **attributes).tolist() == signal[np.maximum(starts, 0)].tolist()


@given(st.integers(2, 6), st.integers(2, 4), st.integers(1, 2), PADDING, st.booleans())
def test_a_transposed_window_crops_what_onnx_runtime_does(length, taps, stride, padding, extra):
    attributes = {"strides": [stride], "output_padding": [int(extra and stride > 1)], **padding}
    signal, kernel = np.arange(1, length + 1, dtype=np.float32), np.arange(1, taps + 1, dtype=np.float32)
    spread = np.zeros((length - 1) * stride + 1)
    spread[::stride] = signal

    window = transposed_window(attributes, (taps,), (length,))

    full = np.append(np.convolve(spread, kernel), 0)
    assert (
        run("ConvTranspose", signal, kernel[None, None], **attributes).tolist()
        == full[window.before[0] :][: window.size[0]].tolist()
    )
