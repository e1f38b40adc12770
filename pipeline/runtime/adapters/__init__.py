"""Scripts that run in a child process: `serve.py`, and one adapter for each runtime, as docs/verify.md describes.

They do not import each other. `serve.py` and `for_onnxruntime.py` may run under another interpreter, so they need
nothing but Python 3.8, NumPy and ONNX Runtime 1.15.
"""
