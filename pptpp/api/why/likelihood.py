"""How much less likely the model finds what is left of a history, once it has been changed.

The ratio compares the same events, and the same silence, before and after. So it has no unit,
though each side is a density.
"""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from pptpp.api.why.changes import Change
from pptpp.learning.scoring import batch_steps
from pptpp.protocol import Model, Sites, running
from pptpp.protocol.draws import learns_from_history, parameter_draws
from pptpp.protocol.filtering import filtered
from pptpp.protocol.likelihood import score_all
from pptpp.protocol.present import Filter, Present
from pptpp.protocol.priors import hold

# A changed history is very unlikely below this ratio.
UNLIKELY = 0.005
# The likelihood is averaged over so many draws of any priors.
_DRAWS = 16
# So many histories are filtered at once.
_FILTERED = 64


def unlikely(
    model: Model, sites: Sites, present: Present, changes: Sequence[Change], seed: int
) -> np.ndarray:
    """bool [changes], whose histories `present` holds; each case's own comes first."""
    tensor = present.histories.length.new_tensor
    first, stop = tensor([(each.first, each.stop) for each in changes]).T[..., None]
    own = tensor([each.kind is None for each in changes])
    own = own.nonzero()[own.cumsum(0) - 1, 0]
    position = torch.arange(present.histories.events.mark.shape[1] + 1, device=own.device)
    kept = (position < first) | (position >= stop)
    # An event that comes to open its case has no gap any more.
    opens = (position == stop) & (first == 0) & model.conventions.opens_with_event
    after, before, evidence = [], [], []
    with running(model, seed):
        draws = parameter_draws(model, sites.fixed, seed, _DRAWS)[0] if sites.priors else [None]
        for draw in draws:
            with nullcontext() if draw is None else hold(model, draw):
                gap, rest = _scores(model, sites, present)
            after.append((gap + rest).sum(1))
            before.append((gap[own].where(kept & ~opens, 0) + rest[own].where(kept, 0)).sum(1))
            evidence.append(after[-1][own])
    changed, ratio = torch.stack(after), torch.stack(after) - torch.stack(before)
    weight = (torch.stack(evidence) * learns_from_history(model)).nan_to_num(0).log_softmax(0)
    low = (weight + ratio.nan_to_num(0)).logsumexp(0) < np.log(UNLIKELY)
    return (low | changed.isneginf().all(0)).cpu().numpy()


def _scores(model: Model, sites: Sites, present: Present) -> Tensor:
    """[2, histories, steps]: the log-likelihood of each step's gap, and of the rest of it."""
    found = present.now.new_zeros(2, len(present), present.histories.events.mark.shape[1] + 1)
    every = torch.arange(len(present), device=found.device)
    for rows in every.split(_FILTERED if sites.latent else len(every)):
        record = Filter(model, sites, present.take(rows)).record
        parts = (
            filtered(model, record)
            if sites.latent
            else score_all(model, record, batch_steps(model))
        )
        # A noisy filter is for the answers to report.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for row, position, _, scores in parts:
                rest = scores.end + scores.mark + scores.start + sum(scores.fields.values())
                found[:, rows[row], position] = torch.stack([scores.gap, rest]).double()
    return found
