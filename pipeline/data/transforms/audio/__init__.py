"""Audio front ends.

Sums go through `einsum` and `reduceat`, never BLAS, so that no thread count can change a feature.
"""
