# Service levels of a help desk, by the calendar. Tickets need dates, and the attribute sla, in hours.

closed_this_quarter: T(close) <= 2026-03-31
replies_in_a_month:  E[N(reply, 1mo)]
closing_date:        median(date(close))

scope case

answered_in_time: T(reply) <= 4bh
closed_in_time:   T(close) <= 3bd
breaches_its_sla: T(close) > case.sla * 1h
escalations_met:  every escalate is followed by reply within 1bd
