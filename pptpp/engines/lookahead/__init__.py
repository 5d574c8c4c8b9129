"""The look-ahead: what a query is expected to come to from each particle, by a cheap surrogate.

`surrogate` is an n-gram of the model's predictions, which `preparing` distils once. `values` runs
a dynamic programme over graph node × n-gram context, and `twisting` scores children by its result.
"""
