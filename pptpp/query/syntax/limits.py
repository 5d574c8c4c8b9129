"""The sizes past which a query is refused. Each is far above real use."""

FILE_LENGTH = 1_000_000  # characters in a query file
LENGTH = 30_000  # characters in one statement
NESTING = 50  # levels of brackets, `not`, `~`, `min` and `after`
CONDITIONS = 200  # comparisons in one query
HORIZON = 1_000_000  # any event number or count
PATTERN = 30  # sets joined by `then`: their progress is the bits of one 32-bit integer
