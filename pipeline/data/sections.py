"""Importing this registers the data side's section types."""

from pipeline.data import provider, statistics
from pipeline.data.databases import folders

__all__ = ["folders", "provider", "statistics"]
