"""Comparison of two runs, two sweeps, or tables of figures that were measured elsewhere."""
