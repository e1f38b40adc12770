"""Signal, spectral, image and value transformations. Importing `sections` declares them all."""
