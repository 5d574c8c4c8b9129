"""Four small models with known answers, written as a user would write them."""

import json
import os

import pyro
import pyro.distributions as dist
import torch

import pptpp

# PPTPP_DEVICE=cuda runs the suites of engines, known answers and fitted models on a GPU.
DEVICE = os.environ.get("PPTPP_DEVICE", "cpu")
NONE = 5  # the state before any event


class Known(pptpp.Model):
    """Holds its tables as buffers, and counts the rows that `emit` and `update` see."""

    def __init__(self, tables, unit=None, fields=None):
        super().__init__(marks=list("abcde"), unit=unit, fields=fields)
        for name, table in tables.items():
            self.register_buffer(name, torch.as_tensor(table))
        self.emitted = self.updated = 0

    def start(self, cases):
        return torch.full((len(cases),), NONE, device=cases.device)

    def update(self, state, event):
        self.updated += len(event.mark)
        return event.mark


class Chain(Known):
    def start(self, cases):
        return super().start(cases), super().start(cases)

    def emit(self, state):
        self.emitted += len(state[0])
        pyro.sample("mark", dist.Categorical(self.probs[state]))

    def update(self, state, event):
        return state[1], super().update(state, event)


class Desk(Known):
    def emit(self, state):
        self.emitted += len(state)
        pyro.sample("end", dist.Bernoulli(self.end[state]))
        pyro.sample("gap", dist.Exponential(self.rate[state]))
        pyro.sample("mark", dist.Categorical(self.probs[state]))


class Clinic(Known):
    def emit(self, state):
        self.emitted += len(state)
        pyro.sample("end", dist.Bernoulli(self.end[state]))
        parts = dist.LogNormal(self.loc[state], self.scale[state])
        mixture = dist.MixtureSameFamily(dist.Categorical(self.weights[state]), parts)
        gap = pyro.sample("gap", mixture)
        logits = self.bias[state] + self.slope * gap.log()[:, None]
        pyro.sample("mark", dist.Categorical(logits=logits))


class Shop(Known):
    """The state is the last mark, and whether that event had an amount of 50 or more."""

    def __init__(self, tables):
        super().__init__(tables, "h", {"amount": float, "team": ["north", "south", "west"]})

    def start(self, cases):
        return super().start(cases) * 0, super().start(cases)

    def emit(self, state):
        self.emitted += len(state[0])
        pyro.sample("end", dist.Bernoulli(self.end[state[1]]))
        pyro.sample("gap", dist.Exponential(self.rate[state]))
        mark = pyro.sample("mark", dist.Categorical(self.probs[state]))
        pyro.sample("has amount", dist.Bernoulli(self.has[mark]))
        pyro.sample("amount", dist.LogNormal(self.loc[state[0], mark], self.scale[mark]))
        pyro.sample("team", dist.Categorical(self.team[mark]))

    def update(self, state, event):
        return (event.fields["amount"] >= 50).long(), super().update(state, event)


def random_chain(seed=0):
    """A second-order chain whose last mark, e, is rare."""
    weights = torch.rand(6, 6, 5, generator=torch.Generator().manual_seed(seed)) + 0.1
    weights[..., 4] *= 0.1
    return Chain({"probs": weights / weights.sum(-1, keepdim=True)})


def random_desk(seed=0):
    """A Markov chain in continuous time, in hours, whose cases end."""
    generator = torch.Generator().manual_seed(seed)
    weights = torch.rand(6, 5, generator=generator) + 0.1
    end = 0.15 + 0.2 * torch.rand(6, generator=generator)
    end[NONE] = 0
    rate = 0.5 + 1.5 * torch.rand(6, generator=generator)
    return Desk({"end": end, "rate": rate, "probs": weights / weights.sum(-1, keepdim=True)}, "h")


def steady_shop(rate=2.0, end=0.0):
    """A compound Poisson process: each event is an a or a b, whatever came before.

    Every a has an amount, log-normal (3, 1), and half of the b, log-normal (2, 0.5).
    """
    return Shop(
        {
            "end": [end] * 5 + [0.0],
            "rate": torch.full((2, 6), rate),
            "probs": torch.tensor([0.25, 0.75, 0, 0, 0]).expand(2, 6, 5),
            "has": [1.0, 0.5, 0, 0, 0],
            "loc": [[3.0, 2, 0, 0, 0]] * 2,
            "scale": [1.0, 0.5, 1, 1, 1],
            "team": [[0.2, 0.3, 0.5]] * 5,
        }
    )


def oracles(data, file="answers.jsonl"):
    """The models and the lines of known answers in the folder beside the real logs."""
    folder = data.parent / "oracles"
    tables = json.loads((folder / "models.json").read_text())
    models = {
        "chain": Chain(tables["chain"]),
        "desk": Desk(tables["desk"], "h"),
        "clinic": Clinic(tables["clinic"], "h"),
        "shop": Shop(json.loads((folder / "shop.json").read_text())),
    }
    lines = (folder / file).read_text(encoding="utf-8").splitlines()
    models = {name: model.to(DEVICE) for name, model in models.items()}
    return models, [json.loads(line) for line in lines]


def ask_line(models, line, **options):
    history = [event if isinstance(event, str) else tuple(event) for event in line["history"]]
    where = {"now": line.get("now"), "scope": line.get("scope")}
    return pptpp.ask(models[line["model"]], line["query"], history, **where, **options)
