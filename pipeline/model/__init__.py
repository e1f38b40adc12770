"""ONNX cells: loading, composing, preparing and running them."""
