"""`quantini init`: a first recipe, drafted from a model and its data."""
