"""The main job on a real hospital log, exactly as the file is."""

import json

import numpy as np
from scipy import stats

import pptpp
from pptpp.cli import main

RELEASES = ", ".join(f'"Release {letter}"' for letter in "ABCDE")


def test_from_the_log_to_answers_that_match_it(data, tmp_path, capsys):
    source, saved = str(data / "logs" / "sepsis.csv"), str(tmp_path / "sepsis.pptpp")
    assert main(["fit", source, "-o", saved]) == 0
    log, model = pptpp.read_log(source), pptpp.load(saved)
    first = f'τ("Admission IC") < τ({{{RELEASES}}})'
    assert abs(pptpp.ask(model, first, seed=0).value - pptpp.observe(log, first).mean()) < 0.03
    # Recent patients may yet return, which Kaplan-Meier allows for and a plain count does not.
    back = pptpp.observe(log, 'T("Return ER")').fillna(np.inf).to_numpy()
    waits = stats.CensoredData(back[back < np.inf], right=log.elapsed()[back == np.inf])
    ever = stats.ecdf(waits).cdf.evaluate(log.elapsed().max())
    assert abs(pptpp.ask(model, 'τ("Return ER") < never', seed=0).value - ever) < 0.03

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
