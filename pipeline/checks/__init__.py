"""Proves sizes and settings, from the files to the exports, before anything runs."""
