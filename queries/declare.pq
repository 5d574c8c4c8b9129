# The constraint templates of Declare (Pesic, Schonenberg and van der Aalst, 2007), for the
# marks a and b. They speak of whole cases, so most need a model whose cases end.

scope case

# One mark
existence:             τ(a) < never
existence_twice:       N(a) >= 2
absence:               τ(a) = never
at_most_once:          N(a) <= 1
exactly_once:          N(a) = 1
init:                  X[1] = a
last:                  N(a) > N(a, before end)

# Choice, in any order
choice:                τ({a, b}) < never
exclusive_choice:      τ({a, b}) < never and (τ(a) = never or τ(b) = never)
responded_existence:   τ(a) = never or τ(b) < never
coexistence:           τ({a, b}) = never or (τ(a) < never and τ(b) < never)

# Order
response:              every a is followed by b
alternate_response:    every a is followed by b with no a between
chain_response:        every a is directly followed by b

precedence:            every b is preceded by a
alternate_precedence:  every b is preceded by a with no b between
chain_precedence:      every b is directly preceded by a

succession:            every a is followed by b and every b is preceded by a
alternate_succession:  every a is followed by b with no a between
                       and every b is preceded by a with no b between
chain_succession:      every a is directly followed by b and every b is directly preceded by a

# Negative forms
not_coexistence:       τ(a) = never or τ(b) = never
not_succession:        τ(b after a) = never
not_chain_succession:  τ(a then b) = never

# With a deadline
timely_response:       every a is followed by b within 2h
timely_precedence:     every b is preceded by a within 2h
