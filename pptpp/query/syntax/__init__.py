"""From text, or from Python's operators, to a checked syntax tree."""
