# What to do about a ticket. On a log, a difference ranks the tickets by what the action would gain.
# Each is a causal effect only if the log holds all that drove such actions in the past.

if_replied_now:      P(T(close) <= 1d | do(reply at 0h))
gain_of_a_reply:     P(T(close) <= 1d | do(reply at 0h)) - P(T(close) <= 1d)
gain_if_neglected:   P(T(close) <= 1d | do(escalate at 4h if N(reply) = 0)) - P(T(close) <= 1d)
without_escalating:  E[min(T(close), 1w) | do(never escalate)]
twice_the_replies:   E[min(T(close), 1w) | do(rate(reply) * 2)] / E[min(T(close), 1w)]
