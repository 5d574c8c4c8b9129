"""The sizes past which a query is refused. Each is far above real use."""

FILE_LENGTH = 1_000_000  # characters in a query file
LENGTH = 30_000  # characters in one statement
NESTING = 50  # levels of brackets, `not`, `~`, `min`, `after` and arithmetic
CONDITIONS = 200  # comparisons and arithmetic operations in one query
HORIZON = 1_000_000  # any event number or count
CELLS = 4_096  # combinations of the ranges and levels that a query's filters tell apart
CELLS_BY_MARK = 4_000_000  # those, times the model's marks
CASE_DEADLINES = 6  # different deadlines that depend on the case: each doubles the start nodes
PATTERN = 30  # sets joined by `then`: their progress is the bits of one 32-bit integer
