"""LiteRT's side of inference.py, for an interpreter that has ai-edge-litert and need not have Quantini.

The first line of input describes a network, and is answered with its SQNR against the plan. Each further line is
answered with the median microseconds of an inference.
"""

import json
import statistics
import sys
import time

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

TYPES = {"int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32, "float32": schema.TensorType.FLOAT32}


def make(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


class Network:
    def __init__(self, input_shape):
        self.buffers, self.tensors, self.operators, self.codes = [make("Buffer")], [], [], []
        self.tensor("float32", input_shape)

    def tensor(self, dtype, shape, scale=None, zero_point=0, values=None, axis=0):
        made = make("Tensor", shape=list(shape), type=TYPES[dtype], name=f"t{len(self.tensors)}")
        if scale is not None:
            scales = np.ravel(scale).tolist()
            zero_points = [zero_point] * len(scales)
            made.quantization = make(
                "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=axis
            )
        if values is not None:
            made.buffer = len(self.buffers)
            self.buffers.append(make("Buffer", data=np.frombuffer(np.asarray(values, dtype).tobytes(), np.uint8)))
        self.tensors.append(made)
        return len(self.tensors) - 1

    def operator(self, name, inputs, output, options=None, **fields):
        code = getattr(schema.BuiltinOperator, name)
        self.codes.append(make("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        made = make("Operator", opcodeIndex=len(self.codes) - 1, inputs=inputs, outputs=[output])
        if options:
            made.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            made.builtinOptions = make(options, **fields)
        self.operators.append(made)
        return output

    def result(self, layer):
        return self.tensor("int8", layer["shape"], layer["scale"], layer["zero_point"])

    def quantize(self, layer):
        return self.operator("QUANTIZE", [0], self.result(layer))

    def conv(self, layer, x):
        weights, source = np.array(layer["weights"]), self.tensors[x]
        x, padding = self.padded(layer, x)
        depthwise = weights.shape[1] < source.shape[3]
        filters = weights.transpose((1, 2, 3, 0) if depthwise else (0, 2, 3, 1))
        scales = np.array(layer["steps"]) / source.quantization.scale[0]
        inputs = [
            x,
            self.tensor("int8", filters.shape, scales, values=filters, axis=3 * depthwise),
            self.tensor("int32", [len(weights)], layer["steps"], values=layer["bias"]),
        ]
        name, options = ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions") if depthwise else ("CONV_2D", "Conv2DOptions")
        return self.operator(name, inputs, self.result(layer), options, depthMultiplier=1, **strides(layer, padding))

    def padded(self, layer, x):
        """LiteRT's own SAME where that is the layer's padding, else a PAD operator."""
        source = self.tensors[x]
        sizes, counts = np.array(source.shape[1:3]), np.array(layer["shape"][1:3])
        totals = np.maximum((counts - 1) * layer["strides"] + layer["kernel"] - sizes, 0)
        if not totals.any() and not any(layer["before"]):
            return x, schema.Padding.VALID
        if (totals // 2).tolist() == layer["before"] and (counts == -(-sizes // layer["strides"])).all():
            return x, schema.Padding.SAME
        pads = np.array([(0, 0), *zip(layer["before"], np.maximum(totals - layer["before"], 0), strict=True), (0, 0)])
        encoding = source.quantization.scale, source.quantization.zeroPoint[0]
        output = self.tensor("int8", (source.shape + pads.sum(axis=1)).tolist(), *encoding)
        self.operator("PAD", [x, self.tensor("int32", pads.shape, values=pads)], output, "PadOptions")
        return output, schema.Padding.VALID

    def maxpool(self, layer, x):
        window = {"filterHeight": layer["kernel"][0], "filterWidth": layer["kernel"][1]}
        fields = window | strides(layer, schema.Padding.VALID)
        return self.operator("MAX_POOL_2D", [x], self.result(layer), "Pool2DOptions", **fields)

    def averagepool(self, layer, x):
        axes = self.tensor("int32", [2], values=[1, 2])
        return self.operator("MEAN", [x, axes], self.result(layer), "ReducerOptions", keepDims=True)

    def combine(self, layer, a, b):
        return self.operator("ADD", [a, b], self.result(layer), "AddOptions")

    def softmax(self, layer, x):
        output = self.tensor("int8", layer["shape"], 1 / 256, -128)
        return self.operator("SOFTMAX", [x], output, "SoftmaxOptions", beta=1.0)

    def serialized(self, last):
        output = self.operator("DEQUANTIZE", [last], self.tensor("float32", self.tensors[last].shape))
        graph = make("SubGraph", tensors=self.tensors, operators=self.operators, inputs=[0], outputs=[output])
        model = make("Model", version=3, operatorCodes=self.codes, subgraphs=[graph], buffers=self.buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def strides(layer, padding):
    return {"padding": padding, "strideH": layer["strides"][0], "strideW": layer["strides"][1]}


def main():
    described = json.loads(sys.stdin.readline())
    sample, expected = np.array(described["input"], np.float32), np.ravel(described["expected"])
    network, results = Network(sample.shape), []
    for layer in described["layers"]:
        results.append(getattr(network, layer["kind"].lower())(layer, *(results[i] for i in layer["inputs"])))
    interpreter = Interpreter(model_content=network.serialized(results[-1]), num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, sample)
    interpreter.invoke()
    error = interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).ravel() - expected
    print(10 * np.log10(np.sum(expected**2) / max(np.sum(error**2), 1e-30)), flush=True)
    for _ in sys.stdin:
        seconds, end = [], time.perf_counter() + float(sys.argv[1])
        while len(seconds) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            interpreter.invoke()
            seconds.append(time.perf_counter() - start)
        print(1e6 * statistics.median(seconds), flush=True)


if __name__ == "__main__":
    main()
