"""The built-in database types, a file a family."""
