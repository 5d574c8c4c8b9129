"""A cheap stand-in for a model: its predictions averaged over each context of recent marks.

The contexts form a finite automaton, so a dynamic programme can look ahead with it. It only
steers an engine: a poor surrogate costs accuracy, and never adds bias.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

# Marks beyond this many share a group. With `MAX_ORDER`, a context's code fits in an int64.
MAX_GROUPS = 128
MAX_ORDER = 7
# A context is shrunk towards its shorter one by this many observations. Each observation is a
# whole distribution, so one is already worth much.
_SHRINK = 0.5


@dataclass(frozen=True)
class Alphabet:
    """Each mark's `group`, and its `share` of that group's probability.

    A context is coded as digits, the newest mark last: 1 + group, or 1 + `groups` for the start.
    """

    group: Tensor
    share: Tensor
    groups: int

    @staticmethod
    def of(group: Tensor, weight: Tensor) -> "Alphabet":
        count = int(group.max()) + 1
        total = weight.new_zeros(count).index_add_(0, group, weight)
        return Alphabet(group, weight / total[group], count)

    @property
    def base(self) -> int:
        return self.groups + 2

    def start(self, rows: int) -> Tensor:
        return self.group.new_full((rows,), self.groups + 1)

    def push(self, code: Tensor, mark: Tensor) -> Tensor:
        return code % self.base ** (MAX_ORDER - 1) * self.base + self.group[mark] + 1

    def predictions(self, marks: Tensor, end: Tensor, late: Tensor) -> Tensor:
        """One float32 row an observation: each group's chance, then `end`, then `late`."""
        if self.groups < marks.shape[1]:
            marks = marks.new_zeros(len(marks), self.groups).index_add_(1, self.group, marks)
        return torch.cat([marks, end[:, None], late[:, None]], 1).float()


@dataclass(frozen=True)
class Surrogate:
    """States are contexts, shortest first; the first few are the empty context of each owner.

    An owner is a case that learns for itself, or everyone. By state: its `owner`, `code`, `depth`,
    the `parent` that drops its oldest mark, the `count` of its observations, and their mean
    `predictions` (see `Alphabet.predictions`).
    """

    owner: Tensor
    code: Tensor
    depth: Tensor
    parent: Tensor
    count: Tensor
    predictions: Tensor

    @staticmethod
    def learn(
        owner: Tensor, code: Tensor, predictions: Tensor, owners: int, base: int, limit: int
    ) -> "Surrogate":
        """Average the observations over contexts, keeping up to about `limit` for each owner."""
        seen = torch.bincount(owner, minlength=owners)
        roots = torch.arange(owners, device=owner.device)
        mean = predictions.new_zeros(owners, predictions.shape[1]).index_add_(0, owner, predictions)
        mean = mean / seen.clamp(min=1)[:, None]
        levels = [(roots, roots * 0, roots * 0, roots, seen, mean)]
        rows, state, before = torch.arange(len(code), device=owner.device), owner, 0
        for depth in range(1, MAX_ORDER + 1):
            digit = code[rows] // base ** (depth - 1) % base
            keys, state, count = (state * base + digit).unique(
                return_inverse=True, return_counts=True
            )
            parent, digit = keys // base, keys % base
            its_owner, its_code, *_, its_mean = (part[parent] for part in levels[-1])
            kept = (digit > 0) & (count * limit >= seen[its_owner])
            if not kept.any():
                break
            rows, state = rows[kept[state]], (kept.cumsum(0) - 1)[state[kept[state]]]
            total = (_SHRINK * its_mean[kept]).index_add_(0, state, predictions[rows])
            longer = (its_code + digit * base ** (depth - 1))[kept]
            mean = total / (count[kept, None] + _SHRINK)
            depths = torch.full_like(longer, depth)
            levels.append(
                (its_owner[kept], longer, depths, parent[kept] + before, count[kept], mean)
            )
            before += len(levels[-2][0])
        return Surrogate(*(torch.cat(parts) for parts in zip(*levels, strict=True)))

    def commonest(self, limit: int) -> "Surrogate":
        """One owner's `limit` most observed contexts."""
        if len(self.count) <= limit:
            return self
        # A parent is at least as common as its child and comes first, so it is kept too.
        kept = self.count.argsort(descending=True, stable=True)[: max(limit, 1)].sort().values
        parent = torch.searchsorted(kept, self.parent[kept])
        owner, code, depth, count = (
            part[kept] for part in (self.owner, self.code, self.depth, self.count)
        )
        return Surrogate(owner, code, depth, parent, count, self.predictions[kept])

    def successors(self, base: int) -> Tensor:
        """[states, base]: the longest context that each digit leads to; digit 0 changes nothing."""
        states = torch.arange(len(self.code), device=self.code.device)
        table = states[:, None].repeat(1, base)
        # The context without its newest mark, or -1 if that is not a state.
        prefix = self.owner.clone()
        edges = torch.searchsorted(self.depth, states.new_tensor(range(MAX_ORDER + 3))).tolist()
        keys = self.parent * base + self.code // base ** (self.depth - 1).clamp(min=0)
        for depth in range(1, MAX_ORDER + 1):
            level, shorter = (slice(edges[at], edges[at + 1]) for at in (depth, depth - 1))
            if level.start == level.stop:
                break
            if depth > 1:
                wanted = prefix[self.parent[level]] * base + keys[level] % base
                found = torch.searchsorted(keys[shorter], wanted) + shorter.start
                prefix[level] = torch.where(keys[found] == wanted, found, -1)
                prefix[level].masked_fill_(found == shorter.stop, -1)
            known = states[level][prefix[level] >= 0]
            table[prefix[known], self.code[known] % base] = known
            table[level] = table[self.parent[level]]
        table[:, 0] = states
        return table
