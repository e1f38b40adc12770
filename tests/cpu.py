"""What this CPU can run."""

from pathlib import Path


def cpu_has(feature):
    """By its name in /proc/cpuinfo."""
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and feature in cpu.read_text().split()
