"""The logs and questions of `forecasts.py --fields`, fixed before its first run."""

SEPSIS_ATTRIBUTES = [
    *("Age", "DisfuncOrg", "Hypotensie", "Hypoxie", "InfectionSuspected", "Infusion", "Oligurie"),
    *(f"Diagnostic{each}" for each in ("ArtAstrup", "Blood", "ECG", "IC", "LacticAcid", "Liquor")),
    *(f"Diagnostic{each}" for each in ("Other", "Sputum", "UrinaryCulture", "UrinarySediment")),
    *("DiagnosticXthorax", "SIRSCriteria2OrMore"),
    *(f"SIRSCrit{each}" for each in ("HeartRate", "Leucos", "Tachypnea", "Temperature")),
]
FINES = {
    "fields": [
        *("amount", "expense", "paymentAmount", "totalPaymentAmount"),
        *("dismissal", "notificationType", "lastSent"),
    ],
    "attributes": {
        "article": "category",
        "org:resource": "category",
        "vehicleClass": "category",
        "points": "number",
    },
}
# Every column that varies is read, but for three of sepsis that tell the future: "Variant",
# "Variant index" and "Diagnose".
LOGS = {
    "fines": ("fines.xes.gz", FINES),
    "sepsis": (
        "sepsis.csv",
        {
            "attributes": SEPSIS_ATTRIBUTES,
            "fields": ["org:group", "CRP", "Leucocytes", "LacticAcid"],
        },
    ),
    "loans": (
        "loans.xes.gz",
        {
            "lifecycle": "complete",
            "attributes": ["AMOUNT_REQ"],
            "fields": {"org:resource": "category"},
        },
    ),
}

RELEASE = '{"Release A", "Release B", "Release C", "Release D", "Release E"}'
VALIDATORS = '{"10138", "10609", "10629", "10972"}'

QUESTIONS = {
    "fines": {
        "paid soon": "T(Payment) <= 90d",
        "collected": 'T("Send for Credit Collection") <= 730d',
        "takings": "E[sum(Payment.paymentAmount, 365d)]",
        "pays 50": "sum(Payment.paymentAmount, 180d) >= 50",
    },
    "sepsis": {
        "released": f"T({RELEASE}) <= 4d",
        "tests": "E[N({CRP, Leucocytes, LacticAcid}, 3d)]",
        "high CRP": "T(CRP[CRP >= 150]) <= 3d",
        "leucocytes": "E[coalesce(max(Leucocytes.Leucocytes, 3d), 0)]",
    },
    "loans": {
        "approved": "τ(A_APPROVED) < τ({A_DECLINED, A_CANCELLED})",
        "calls": 'E[N("W_Nabellen offertes", 14d)]',
        "validator": f'T(*["org:resource" in {VALIDATORS}]) <= 7d',
        "by hand": 'E[N(*["org:resource" != "112"], 2d)]',
    },
}
