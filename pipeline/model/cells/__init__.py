"""A recipe's cells, wired together and composed into one network."""
