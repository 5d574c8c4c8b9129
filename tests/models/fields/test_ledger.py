import torch

from pptpp.models.fields import ledger


def test_the_ledger_of_any_run_is_that_of_its_events_one_by_one():
    random = torch.Generator().manual_seed(0)
    values = torch.randn(3, 7, 2, generator=random).double()
    values[torch.rand(3, 7, 2, generator=random) < 0.4] = torch.nan
    case = torch.arange(3)
    for start in range(8):
        entries = ledger.empty(3, 2, values.device)
        for stop in range(start, 8):
            found = ledger.of_runs(values, case, case * 0 + start, case * 0 + stop)
            torch.testing.assert_close(found, entries, equal_nan=True)
            entries = ledger.entered(entries, values[:, stop % 7])
