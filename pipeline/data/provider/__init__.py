"""The stimuli provider: takes an item through the transformations, with every size proved first."""
