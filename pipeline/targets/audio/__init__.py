"""Targets for machine sounds, sound events and notes, and scores such as a quality rating."""
