"""Builds the exported folder for a microcontroller, runs it under QEMU, and counts what it costs there."""
