# Visits to an online shop, one case a visit.

let browse = {view, search}

buys:                τ(purchase) < never
buys_soon:           T(purchase) <= 30min
abandons_cart:       τ(cart) < never and τ(purchase after cart) = never
buys_after_cart:     P(τ(purchase after cart) < never | τ(cart) < never)
searches_in_vain:    τ(search then search then search) < τ(cart)
only_browses:        N(~browse) = 0
pages_before_buying: E[N(browse, before purchase) | τ(purchase) < never]
visit_length:        median(T(end))
