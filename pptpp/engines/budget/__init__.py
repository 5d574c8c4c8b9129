"""`rounds` splits a budget into rounds, and `schedule` a round into steps."""
