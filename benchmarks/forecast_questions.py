"""The logs and questions of `forecasts.py`, which were fixed before its first run."""

SEPSIS_ATTRIBUTES = [
    *("Age", "DisfuncOrg", "Hypotensie", "Hypoxie", "InfectionSuspected", "Infusion", "Oligurie"),
    *("DiagnosticArtAstrup", "DiagnosticBlood", "DiagnosticECG", "DiagnosticLacticAcid"),
    *("SIRSCritHeartRate", "SIRSCritTachypnea", "SIRSCritTemperature", "SIRSCriteria2OrMore"),
]
RELEASE = '{"Release A", "Release B", "Release C", "Release D", "Release E"}'

# The file of each log, and how it is read.
LOGS = {
    "sepsis": ("sepsis.csv", {"attributes": SEPSIS_ATTRIBUTES}),
    "helpdesk": ("helpdesk.xes.gz", {}),
    "loans": ("loans.xes.gz", {"lifecycle": "complete", "attributes": ["AMOUNT_REQ"]}),
}

QUESTIONS = {
    "sepsis": {
        "order": f'τ("Admission NC") < τ({RELEASE})',
        "deadline": f"T({RELEASE}) <= 4d",
        "count": "median(N({CRP, Leucocytes, LacticAcid}, 3d))",
        "remaining": "median(T(end))",
    },
    "helpdesk": {
        "order": 'τ(Wait) < τ("Resolve ticket")',
        "deadline": 'T("Resolve ticket") <= 2d',
        "count": "median(N(*, 7d))",
        "remaining": "median(T(end))",
    },
    "loans": {
        "order": "τ(A_APPROVED) < τ({A_DECLINED, A_CANCELLED})",
        "deadline": "T(O_SENT) <= 2d",
        "count": 'median(N("W_Nabellen offertes", 14d))',
        "remaining": "median(T(end))",
    },
}
