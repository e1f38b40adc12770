"""ncnn: a model in its own layers, and its int8 table."""
