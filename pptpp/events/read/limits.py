"""How large a log may be. Each limit is far above real use, and is checked before the work."""

MAX_BYTES = 8 * 2**30
"""The size of a file, after decompression."""

MAX_EXPANSION = 500
"""How many times its stored size a compressed file may hold."""

EXPANSION_CHECKED_FROM = 2**27
"""The bytes below which any expansion is harmless."""

MAX_MARKS = 100_000
"""Distinct marks. More than this means that the column holds ids or free text."""
