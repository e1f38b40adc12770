"""Runs a model, in this process or in a child."""
