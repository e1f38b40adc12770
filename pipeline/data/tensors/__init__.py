"""Databases of stored tensors, and writers for the same formats."""
