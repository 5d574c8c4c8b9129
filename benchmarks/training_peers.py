"""The peer's side of training.py, for an environment with easy-tpp and without pptpp.

It reads one job as JSON from its input, trains with easy-tpp's own loader, model and loss, and
prints what it reached as JSON. The loop is that of its runner, less the logging and the files.
A "sorted" job spares it the loader and most padding: batches of like length are made beforehand.
"""

import json
import math
import sys
import time

import torch
from easy_tpp import model as models
from easy_tpp.config_factory import DataSpecConfig, ModelConfig
from easy_tpp.preprocess import EventTokenizer, TPPDataset
from easy_tpp.preprocess.dataset import get_data_loader
from torch.utils.data import DataLoader

# Training stops after this many epochs without a gain on the validation cases.
PATIENCE = 10
# NHP integrates its intensity on a grid. Its default of 20 points serves for training only.
TEST_POINTS = 200


def loader(job: dict, part: str) -> DataLoader:
    marks = job["marks"]
    spec = DataSpecConfig(num_event_types=marks, pad_token_id=marks, padding_side="right")
    options = {"batch_size": job["batch"], "shuffle": part == "training"}
    cases = job[part]
    if job.get("sorted"):
        cases = {name: sorted(column, key=len) for name, column in cases.items()}
        options["shuffle"] = False
    return get_data_loader(TPPDataset(cases), "torch", EventTokenizer(spec), **options)


@torch.no_grad()
def log_likelihood(model: torch.nn.Module, batches: DataLoader) -> float:
    """For each event but the one that opens a case."""
    model.eval()
    losses, events = zip(*(model.loglike_loss(**batch) for batch in batches), strict=True)
    return -float(sum(losses)) / sum(events)


def build(job: dict, training: DataLoader) -> torch.nn.Module:
    config = ModelConfig(
        hidden_size=job["width"],
        num_event_types=job["marks"],
        num_event_types_pad=job["marks"] + 1,
        event_pad_index=job["marks"],
        use_mc_samples=False,
        model_specs={"num_mix_components": job["components"]},
    )
    mean, spread, *_ = training.dataset.get_dt_stats()
    config.set("mean_log_inter_time", mean)
    config.set("std_log_inter_time", spread)
    return getattr(models, job["model"])(config)


def train(job: dict) -> dict:
    """The best epoch, its scores, and the seconds up to its end."""
    training, validation = loader(job, "training"), loader(job, "validation")
    model = build(job, training)
    if job.get("sorted"):
        training, validation = list(training), list(validation)
    adam = torch.optim.Adam(model.parameters(), job["rate"])
    best, began = {"validation": -math.inf, "epochs": 0}, time.process_time()
    for epoch in range(1, job["epochs"] + 1):
        model.train()
        for batch in training:
            loss, events = model.loglike_loss(**batch)
            adam.zero_grad()
            (loss / events).backward()
            adam.step()
        if (score := log_likelihood(model, validation)) > best["validation"]:
            best = {"validation": score, "epochs": epoch, "seconds": time.process_time() - began}
            weights = {name: value.clone() for name, value in model.state_dict().items()}
        elif epoch - best["epochs"] >= PATIENCE:
            break
    if "test" in job:
        model.load_state_dict(weights)
        model.loss_integral_num_sample_per_step = TEST_POINTS
        best["test"] = log_likelihood(model, loader(job, "test"))
    return best


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(json.dumps(train(json.load(sys.stdin))))
