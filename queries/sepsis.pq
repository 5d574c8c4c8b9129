# Sepsis care, with the marks of F. Mannhardt's Sepsis Cases log (4TU, 2016).
# These describe a process. They are not clinical advice.

let release = {"Release A", "Release B", "Release C", "Release D", "Release E"}
let lab = {CRP, Leucocytes, LacticAcid}

# What lies ahead of a patient, counted from now.
icu_first:          τ("Admission IC") < τ(release)
released_in_a_week: T(release) <= 1w
labs_in_a_day:      E[N(lab, 1d)]
stay_left:          median(T(release) | τ(release) < never)

# The whole stay, counted from its first event.
scope case

# The lower bound keeps out cases in which the antibiotics came before the triage.
antibiotics_in_an_hour: 0min <= T("IV Antibiotics") - T("ER Sepsis Triage") <= 60min
lactate_in_three_hours: 0h <= T(LacticAcid) - T("ER Sepsis Triage") <= 3h
ward_then_icu:          τ("Admission NC") < τ("Admission IC") < never
returns:                τ("Return ER") < never
returns_in_four_weeks:  P(T("Return ER" after release) - T(release) <= 28d | τ(release) < never)
