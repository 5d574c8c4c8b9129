# The work that is coming, over all the tickets of a log. Add new ones with --arrivals 1w.

closings:         total(T(close) <= 1w)
replies:          E[total(N(reply, 1w))]
busy_week:        quantile(total(N(*, 1w)), 0.9)
many_escalations: P(total(T(escalate) <= 1w) > 30)
ticket_days:      E[total(min(T(end), 1w) / 1d)]
if_faster:        E[total(T(close) <= 1w) | do(rate(reply) * 2)] - E[total(T(close) <= 1w)]
