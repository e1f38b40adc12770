"""The section registry, tensor specs and the recipe's graph."""
