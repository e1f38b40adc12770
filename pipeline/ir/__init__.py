"""Queries and edits on an ONNX graph, which the passes, the quantizer and the backends share."""
