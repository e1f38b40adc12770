"""Terminal, JSON and HTML views of a run."""
