"""Signal, spectral, image and value transformations."""
