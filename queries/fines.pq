# Fines, one case a fine. Its first event has the amount due, and a payment has the amount paid.

scope case

paid_in_full:   sum(pay.amount) >= first(*.amount)
paid_in_time:   sum(pay.amount, 60d) >= first(*.amount)
paid_in_parts:  N(pay) >= 2 and sum(pay.amount) >= first(*.amount)
paid_by_itself: sum(pay.amount, before remind) >= first(*.amount)
still_owed:     E[first(*.amount) - sum(pay.amount)]

scope future

# What is still to come, less 11 for each reminder that is sent.
net_revenue: E[sum(pay.amount) - 11 * N(remind)]
