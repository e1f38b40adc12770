"""The work of a run, a module for each kind of task."""
