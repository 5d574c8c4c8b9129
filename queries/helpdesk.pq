# A help desk. Change the marks to those of your own log.

let touch = {reply, escalate}

# What lies ahead of an open ticket, counted from now.
next_step:            X[1]
escalates:            τ(escalate) < τ(close)
closed_in_two_days:   T(close) <= 48h
usual_wait:           median(T(close))
replies_left:         E[N(reply, before close)]

# Promises about the whole ticket. From here on, times count from its opening.
scope case

first_reply_on_time:  T(touch) <= 4h
reopened:             τ(reopen after close) < never
closed_untouched:     τ(close) < τ(touch)
slow_escalation:      P(T(close after escalate) - T(escalate) > 1d | τ(escalate) < never)
reopenings_answered:  every reopen is followed by touch within 8h
slowest_tenth:        quantile(T(close), 0.9 | τ(close) < never)
