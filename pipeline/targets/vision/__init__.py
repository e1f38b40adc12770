"""The Targets of detectors and segmenters."""
