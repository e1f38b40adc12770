"""Databases, partitioning, file readers and the stimuli provider."""
