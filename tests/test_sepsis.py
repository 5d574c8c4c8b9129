"""The main job on a real hospital log, exactly as the file is."""

import json

import numpy as np

import pptpp
from pptpp.cli import main

RELEASES = ", ".join(f'"Release {letter}"' for letter in "ABCDE")


def test_from_the_log_to_answers_that_match_it(data, tmp_path, capsys):
    source, saved = str(data / "logs" / "sepsis.csv"), str(tmp_path / "sepsis.pptpp")
    assert main(["fit", source, "-o", saved]) == 0
    log, model = pptpp.read_log(source), pptpp.load(saved)
    for query in (f'τ("Admission IC") < τ({{{RELEASES}}})', 'τ("Return ER") < never'):
        counted = pptpp.observe(log, query).mean()
        assert abs(pptpp.ask(model, query, seed=0).value - counted) < 0.03

    def ties(log):
        return (np.sum(log.gaps == 0) - len(log)) / (len(log.mark) - len(log))

    drawn = pptpp.simulate(model, 5000, seed=0)
    assert abs(drawn.lengths.mean() - log.lengths.mean()) < 4 * log.lengths.std() / len(log) ** 0.5
    assert abs(ties(drawn) - ties(log)) < 0.03

    capsys.readouterr()
    case = ["--log", source, "--case", "NA", "--now", "2014-11-10 01:54", "--json", "--seed", "0"]
    assert main(["ask", saved, 'T("IV Antibiotics") <= 1h', *case]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer["now"] == "2014-11-10T01:54:00"
    assert 0 < answer["interval"][0] < answer["value"] < answer["interval"][1] < 1
