"""Models that run along a recording, frame by frame."""
