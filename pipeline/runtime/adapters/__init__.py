"""Scripts that run in a child process: `serve.py`, and one adapter for each runtime.

An adapter defines two functions:

- `version(options)` returns the runtime's version.
- `load(model, feeds, outputs, options)` returns a function from input arrays by name to output arrays by name.
  `model` is an ONNX file's path, `feeds` are inputs of the sizes to come, and `outputs` names the model's outputs.

`ImportError` says that the runtime or its device cannot be had here, `ChildProcessError` that a program of its own
crashed, and any other error that it refuses the model.
Scripts do not import each other. `serve.py` and `for_onnxruntime.py` may run under another interpreter, so they
need nothing but Python 3.8, NumPy and ONNX Runtime 1.15.
"""
