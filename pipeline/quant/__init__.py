"""The quantizer: from a float model and samples to a plan."""
