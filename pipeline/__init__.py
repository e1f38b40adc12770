"""Quantini: one INI recipe takes recordings and a float ONNX model to a checked, measured int8 model."""

import os

__version__ = "0.1.0"

# These libraries phone home on import unless told not to beforehand. Child processes inherit the settings.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["NNCF_CI"] = "1"
