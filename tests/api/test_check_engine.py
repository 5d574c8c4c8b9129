"""`check` passes the built-in engines, and explains each kind of broken one."""

from dataclasses import replace

import pytest

import pptpp
from pptpp.engines import Allocation, Beam, Engine, Independent, Proposal, Selection
from pptpp.engines.builtin import ENGINES


@pytest.mark.parametrize("engine", [ENGINES["importance"], Beam(width=4)], ids=lambda e: e.name)
def test_a_sound_engine_passes(engine):
    assert (pptpp.check(engine, budget=1000)["coverage"] > 0.88).all()


class Light(Selection):
    def select(self, children):
        kept = children.draw()
        return replace(kept, weight=0.9 * kept.weight)


class Unweighted(Proposal):
    def draw(self, particles, gap):
        return gap.draw(particles.uniforms("gap") ** 1.3), 1.0


class Shared(Proposal):
    def draw(self, particles, gap):
        return gap.draw(particles.offsets("gap")[particles.runs.index]), 1.0


class Resampler(Selection):
    def select(self, children):
        return children.sample()


class Nothing(Selection):
    def select(self, children):
        return children.weight


@pytest.mark.parametrize(
    ("words", "engine"),
    [
        ("τ.* is biased", Engine(selection=Light(), allocation=Independent())),
        ("T.* is biased", Engine(proposal=Unweighted(), allocation=Independent())),
        ("cover the truth in only", Engine(proposal=Shared(), allocation=Independent())),
        ("times as wide", Engine(selection=Resampler(), allocation=Independent())),
        ("must return", Engine(selection=Nothing())),
    ],
)
def test_a_broken_engine_is_explained(words, engine):
    with pytest.raises(pptpp.Error, match=words):
        pptpp.check(engine, budget=1000)


def test_wrong_parts_are_refused():
    with pytest.raises(pptpp.Error, match="instance of Allocation"):
        Engine(allocation=Allocation)
    with pytest.raises(pptpp.Error, match="Selection"):
        type("Old", (Engine,), {"select": lambda self, children: children.draw()})()
