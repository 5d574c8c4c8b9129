# Earthquakes, with magnitudes binned into the marks M2, M3, M4 and M5 (5 and above).
# With the magnitude as a field, write *[magnitude >= 5] for M5, and *[magnitude >= 3] for felt.
# A catalogue has no ending, so every query has a window or a cap.

let felt = {M3, M4, M5}

strong_in_a_day:   T(M5) <= 1d
strong_in_a_week:  T(M5) <= 1w
felt_in_a_day:     N(felt, 1d)
expected_in_a_day: E[N(*, 1d)]
quiet_hours:       T(*) > 6h
swarm:             N(*, 1h) >= 3
doublet:           T(M5) <= 1d and T(M5, 2) - T(M5) <= 12h
wait_for_felt:     E[min(T(felt), 1w)]
