# Customers' purchases, one case a customer. An order has an amount; read it with --fields amount.
# A customer's case has no ending, so every query has a window.

spend:         E[sum(order.amount, 39w)]
spend_spread:  sum(order.amount, 39w)
net_spend:     E[sum(order.amount, 39w) - sum(refund.amount, 39w)]
mean_order:    E[sum(order.amount, 39w)] / E[N(order, 39w)]
large_order:   T(order[amount >= 100]) <= 13w
top_customer:  sum(order.amount, 39w) >= 500
largest_order: E[coalesce(max(order.amount, 39w), 0)]
next_order:    median(first(order.amount, 39w))
