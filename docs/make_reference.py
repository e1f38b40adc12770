"""Writes docs/reference.md. Run it after changing a section's keys or their docstrings."""

from pathlib import Path

from reference_page import render_reference

Path(__file__).with_name("reference.md").write_text(render_reference(), encoding="utf-8")
