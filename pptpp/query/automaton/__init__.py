"""From a syntax tree to the decomposition graph."""
