"""Sweeps: one recipe run over the product of some values."""
