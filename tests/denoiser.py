"""A small streaming denoiser of DeepFilterNet's shape: causal convolutions, a GRU and band gains.

The weights are seeded, not trained. A direct path from each band's level to its gain makes it a noise gate.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

HOP, WINDOW, BINS, BANDS, CHANNELS, HIDDEN = 64, 128, 65, 16, 8, 32
STATE = {"conv_state": "conv_state_out", "gru_state": "gru_state_out"}
WAVEFORM_STATE = STATE | {"tail": "tail_out"}
STATE_SHAPES = {"conv_state": [1, 1, 2, BANDS], "gru_state": [1, 1, HIDDEN], "tail": [1, HOP]}


def denoiser(seed=0):
    """`feat_erb` (1, 1, 1, BANDS), band levels of about unit size with time on axis 2, to `gains` (1, BANDS).

    In a recipe: State=conv_state=conv_state_out gru_state=gru_state_out, FrameAxis=2.
    """
    graph = _Graph(seed)
    _predict_gains(graph)
    return graph.model({"feat_erb": [1, 1, 1, BANDS]}, {"gains": [1, BANDS]}, STATE)


def waveform_denoiser(seed=0):
    """The same inside an STFT: `frame` (1, WINDOW) to `enhanced` (1, HOP), which lags the input by HOP samples.

    In a recipe: the pairs of WAVEFORM_STATE, FrameLength=64, Context=64.
    """
    graph = _Graph(seed)
    window = np.sin(np.pi * (np.arange(WINDOW) + 0.5) / WINDOW)
    analysis = np.fft.rfft(np.diag(window), norm="ortho")
    synthesis = np.fft.irfft(np.concatenate([np.eye(BINS), 1j * np.eye(BINS)]), norm="ortho") * window
    bands = np.tile(np.eye(BANDS)[(BANDS * np.sqrt(np.arange(BINS) / BINS)).astype(int)], (2, 1))

    graph.add("MatMul", ["frame", np.concatenate([analysis.real, analysis.imag], axis=1)], "spectrum")
    graph.add("Abs", ["spectrum"], "magnitude")
    graph.add("MatMul", ["magnitude", bands / np.maximum(bands.sum(axis=0), 1)], "band_level")
    graph.add("Add", ["band_level", np.array(0.01)], "floored")
    graph.add("Log", ["floored"], "log_level")
    graph.add("Add", ["log_level", np.array(3.2)], "centred")
    graph.add("Reshape", ["centred", np.array([1, 1, 1, BANDS])], "feat_erb")
    _predict_gains(graph)
    graph.add("MatMul", ["gains", bands.T], "bin_gains")
    graph.add("Mul", ["spectrum", "bin_gains"], "masked")
    graph.add("MatMul", ["masked", synthesis], "synthesized")
    graph.add("Split", ["synthesized"], ["head", "tail_out"], axis=1)
    graph.add("Add", ["head", "tail"], "enhanced")
    return graph.model({"frame": [1, WINDOW]}, {"enhanced": [1, HOP]}, WAVEFORM_STATE)


def band_levels(frames, seed=0):
    """A recording for `denoiser`, (1, 1, frames, BANDS): bursts over a noise floor."""
    rng = np.random.default_rng(seed)
    bursts = np.sin(np.arange(frames)[:, None] / 4 + rng.uniform(0, 6, BANDS))
    return (bursts + 0.3 * rng.standard_normal((frames, BANDS))).astype(np.float32)[None, None]


def noisy_tones(samples, seed=0):
    """A noisy waveform for `waveform_denoiser`, and the clean one, at 16 kHz."""
    rng = np.random.default_rng(seed)
    time = np.arange(samples) / 16000
    # Tones never share a frequency bin, so that a few recordings show the spectrum's whole range.
    pitches = np.array([250, 750, 1250]) + rng.uniform(0, 200, 3)
    tones = sum(np.sin(2 * np.pi * pitch * time) for pitch in pitches)
    clean = 0.15 * tones * np.maximum(np.sin(2 * np.pi * 5 * time + rng.uniform(0, 6)), 0)
    return (clean + 0.02 * rng.standard_normal(samples)).astype(np.float32), clean.astype(np.float32)


def _predict_gains(graph):
    add, random = graph.add, graph.random
    width = CHANNELS * BANDS // 2
    add("Concat", ["conv_state", "feat_erb"], "history", axis=2)
    add("Slice", ["history", np.array([1]), np.array([3]), np.array([2])], "conv_state_out")
    add("Pad", ["history", np.array([0, 0, 0, 1, 0, 0, 0, 1]), np.array(0.0)], "padded")
    add("Conv", ["padded", random(CHANNELS, 1, 3, 3), random(CHANNELS)], "conv0")
    add("Relu", ["conv0"], "e0")
    add("Conv", ["e0", random(CHANNELS, 1, 1, 3)], "depthwise", group=CHANNELS, strides=[1, 2], pads=[0, 1, 0, 1])
    add("Conv", ["depthwise", random(CHANNELS, CHANNELS, 1, 1), random(CHANNELS)], "pointwise")
    add("Relu", ["pointwise"], "e1")
    add("Reshape", ["e1", np.array([1, width])], "flat")
    add("Gemm", ["flat", random(HIDDEN, width), random(HIDDEN)], "linear_in", transB=1)
    add("Relu", ["linear_in"], "emb")
    add("Reshape", ["emb", np.array([1, 1, HIDDEN])], "sequence")
    weights = [random(3 * HIDDEN, HIDDEN)[None], random(3 * HIDDEN, HIDDEN)[None], random(6 * HIDDEN)[None]]
    options = {"hidden_size": HIDDEN, "linear_before_reset": 1}
    add("GRU", ["sequence", *weights, "", "gru_state"], ["gru_sequence", "gru_state_out"], **options)
    add("Reshape", ["gru_sequence", np.array([1, HIDDEN])], "hidden")
    add("Gemm", ["hidden", random(BANDS, HIDDEN), random(BANDS)], "correction", transB=1)
    add("Reshape", ["feat_erb", np.array([1, BANDS])], "levels")
    add("Gemm", ["levels", 4 * np.eye(BANDS), np.ones(BANDS)], "gate", transB=1)
    add("Add", ["correction", "gate"], "logits")
    add("Sigmoid", ["logits"], "gains")


class _Graph:
    def __init__(self, seed):
        self.rng, self.nodes, self.constants = np.random.default_rng(seed), [], []

    def random(self, *shape):
        return self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if shape[1:] else 100)

    def add(self, operator, inputs, outputs, **attributes):
        outputs = [outputs] if isinstance(outputs, str) else outputs
        names = [each if isinstance(each, str) else f"{outputs[0]}.{index}" for index, each in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                typed = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
                self.constants.append(numpy_helper.from_array(typed, name))
        self.nodes.append(helper.make_node(operator, names, outputs, f"{operator}_{outputs[0]}", **attributes))

    def model(self, inputs, outputs, state):
        def declare(shapes):
            return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]

        inputs = inputs | {name: STATE_SHAPES[name] for name in state}
        outputs = outputs | {source: STATE_SHAPES[name] for name, source in state.items()}
        graph = helper.make_graph(self.nodes, "denoiser", declare(inputs), declare(outputs), self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
