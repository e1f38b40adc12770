"""Mixed precision: what is promoted above 8 bits, and why."""
