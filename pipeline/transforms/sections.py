"""Declares every transformation type."""

from pipeline.transforms import arithmetic, color, content_crops, filters, fourier, geometry, levels

__all__ = ["arithmetic", "color", "content_crops", "filters", "fourier", "geometry", "levels"]
