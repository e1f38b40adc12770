"""Section types, and how a section's text fills one."""
