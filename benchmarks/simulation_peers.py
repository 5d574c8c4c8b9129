"""The peers' side of simulation.py, for an environment with easy-tpp and tick and without pptpp.

It reads one job as JSON from its argument, and prints the events drawn and the seconds taken.
"""

import json
import sys
import time
from types import SimpleNamespace

import numpy as np


def tick(job: dict) -> tuple[int, float]:
    """One simulator object, reset for each sequence: its fastest way to many on one thread."""
    from tick.hawkes import SimuHawkesExpKernels

    tables = {name: np.array(job[name]) for name in ("baseline", "adjacency", "decays")}
    process = SimuHawkesExpKernels(**tables, end_time=job["until"], verbose=False, seed=0)
    began, sequences = time.process_time(), []
    for _ in range(job["cases"]):
        process.reset()
        process.simulate()
        sequences.append([each.copy() for each in process.timestamps])
    seconds = time.process_time() - began
    return sum(len(times) for sequence in sequences for times in sequence), seconds


def nhp(job: dict) -> tuple[int, float]:
    """One thinning draw a step, with easy-tpp's example settings otherwise."""
    import torch
    from easy_tpp.config_factory import ModelConfig
    from easy_tpp.model import NHP

    torch.set_num_threads(1)
    torch.manual_seed(0)
    marks, cases, steps = job["marks"], job["cases"], job["steps"]
    config = ModelConfig(hidden_size=job["width"], model_specs={"beta": 1.0, "bias": False}, gpu=-1)
    config.num_event_types = config.pad_token_id = marks
    config.num_event_types_pad = marks + 1
    config.thinning = SimpleNamespace(
        num_sample=1,
        num_exp=job["proposals"],
        over_sample_rate=5,
        patience_counter=5,
        num_samples_boundary=5,
        dtime_max=5,
        num_step_gen=steps,
    )
    # It returns the true events beside its own, so a case must be longer than what is drawn.
    gaps = torch.ones(cases, steps + 2)
    batch = (gaps.cumsum(1), gaps, gaps.long(), gaps.bool(), None)
    model = NHP(config).eval()
    with torch.no_grad():
        began = time.process_time()
        model.predict_multi_step_since_last_event(batch)
    return cases * steps, time.process_time() - began


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    print(json.dumps({"tick": tick, "nhp": nhp}[job["peer"]](job)))
