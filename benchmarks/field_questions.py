"""The logs and questions of `forecasts.py --fields`, which were fixed before its first run."""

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
