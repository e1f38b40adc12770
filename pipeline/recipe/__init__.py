"""A recipe: its INI text, its sections, and the graph that they form."""
