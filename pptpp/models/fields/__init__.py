"""The default models' parts for fields, which `parts` puts together.

`ledger` keeps a case's values so far, `clues` turns them into a network's inputs, and `heads` draws
the next event's values: a number from a `histogram` with `spikes`, starting from the training log's
`marginals`.
"""
