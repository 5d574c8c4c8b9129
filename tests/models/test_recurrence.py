import pytest
import torch

from pptpp.models import Encoder, GRUEncoder


@pytest.mark.parametrize(("cases", "events"), [(4, 9), (1, 1), (3, 0)])
def test_the_written_out_gru_has_the_values_and_gradients_of_the_plain_loop(cases, events):
    torch.manual_seed(0)
    encoder = GRUEncoder(3, 5).double()
    inputs = torch.randn(cases, events, 3, dtype=torch.float64, requires_grad=True)
    fast, plain = encoder.unroll(inputs), Encoder.unroll(encoder, inputs)
    torch.testing.assert_close(fast, plain)
    outer, leaves = torch.randn_like(plain), [inputs, *encoder.parameters()]
    expected = torch.autograd.grad(plain, leaves, outer) if events else [0 * x for x in leaves]
    # Twice, as the backward pass works in place.
    for _ in range(2):
        found = torch.autograd.grad(fast, leaves, outer, retain_graph=True)
        torch.testing.assert_close(list(found), list(expected))
