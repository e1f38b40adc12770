"""Steps before, between and after a recipe's models."""
