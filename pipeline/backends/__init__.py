"""The backends. Each says what it has, and translates the plan."""
