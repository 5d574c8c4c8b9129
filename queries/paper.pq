# The five queries of Boyd, Showalter, Mandt and Smyth (2022),
# "Predictive Querying for Autoregressive Neural Sequence Models". They need no time or ending.

next_mark:     X[1]             # Q1: the distribution of the next mark
mark_ahead:    X[5]             # Q2: the same, some steps ahead
hitting_time:  τ(a) = 5         # Q3: the first a comes exactly at this step
a_before_b:    τ(a) < τ(b)      # Q4
count:         N(a, 8) = 3      # Q5: exactly 3 of the next 8 events are a
