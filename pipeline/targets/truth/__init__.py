"""Files that say what is true: label mappings, annotations and references."""
