"""Running totals and confidence intervals that the Targets share."""
