"""Columns of text as people write them, read as numbers and times."""
