"""Statistics of the float model's tensors, and the ranges that follow from them."""
