"""What Quantini knows about each ONNX operator, a module for each family."""
