"""The default model's parts for fields.

`ledger` keeps a case's values so far, `clues` turns them into a network's inputs, and `heads` draws
the next event's values, a number from a `Histogram` with spikes.
"""
