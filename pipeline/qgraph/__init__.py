"""The quantized graph, which is the plan, and its storage."""
