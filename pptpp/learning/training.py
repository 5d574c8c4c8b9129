"""The training loop: rounds of SVI steps, each followed by a check on held-out cases."""

import hashlib
import itertools
import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from pyro.infer import SVI, Trace_ELBO
from torch import Tensor
from tqdm import tqdm

from pptpp.display.progress import progress_bar
from pptpp.errors import Error
from pptpp.learning import processes
from pptpp.learning.encoding import Encoded
from pptpp.learning.optimiser import AveragedAdam
from pptpp.learning.pieces import Pieces
from pptpp.learning.scoring import check_finite, scored_batches
from pptpp.learning.settings import SMALL, Settings
from pptpp.learning.tensor_files import group, grouped, read_tensors, write_tensors
from pptpp.protocol import Model
from pptpp.writing import FilePath

# A round is an epoch, but of no fewer and no more steps than these.
ROUND = (20, 300)
MOST_ROUNDS = 500
# A loss this many nats an event above the untrained model's has diverged.
WILD = 20.0
# Where cases end, a case's length tells its outcome. Batches of one length then pull hard in
# opposite ways, which clipping turns into a bias, so cases up to this long are mixed.
MIXED = 64

Part = tuple[Encoded, Pieces]


@dataclass
class _Progress:
    """All that a checkpoint holds besides tensors. `stale` counts rounds without a gain."""

    steps: int = 0
    stale: int = 0
    halvings: int = 0
    curve: list[tuple[float, float]] = field(default_factory=list)

    @property
    def best(self) -> float:
        return min(loss for _, loss in self.curve)


class Training:
    """Fits `model` to `training`, and leaves in it the weights that did best on `validation`."""

    def __init__(
        self, model: Model, training: Part, validation: Part | None, settings: Settings, seed: int
    ) -> None:
        self.model, self.settings, self.seed = model, settings, seed
        (self.data, self.pieces), self.checked = training, validation or training
        self.epoch = len(self.pieces.batches(settings.batch_events))
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        # Gains smaller than this do not count. Only a small model is worth running to its optimum.
        self.gain = 1e-6 if sum(weight.numel() for weight in weights) < SMALL else 3e-4
        processes.copy_first(weights)
        self.optimiser = AveragedAdam(weights, settings.learning_rate, settings.weight_decay)
        self.svi = SVI(model, lambda *args, **kwargs: None, self.optimiser, Trace_ELBO())
        self.progress = _Progress()
        self.best = self._weights()

    def run(self, checkpoint: FilePath | None, shown: bool | None) -> None:
        """Train until the loss stops falling or a limit is met."""
        deadline = time.monotonic() + self.settings.time_limit
        if checkpoint is not None and Path(checkpoint).expanduser().exists():
            self._resume(checkpoint)
        else:
            self._check_possible(*self.checked)
            self.progress.curve.append((0.0, self._loss()))
        shape = "Fitting: {n:.0f} epochs, {elapsed}{postfix}"
        try:
            with progress_bar(shown if processes.leads() else False, bar_format=shape) as bar:
                self._rounds(bar, deadline, checkpoint)
        finally:
            self.model.load_state_dict(self.best)
            self.model.learning_curve = self.progress.curve

    def _rounds(self, bar: tqdm, deadline: float, checkpoint: FilePath | None) -> None:
        progress, settings = self.progress, self.settings
        batches, length = self._batches(), min(max(self.epoch, ROUND[0]), ROUND[1])
        most, late = settings.epochs * self.epoch, False
        while progress.stale < settings.patience and progress.steps < most and not late:
            if math.isinf(most) and progress.steps >= MOST_ROUNDS * max(length, self.epoch):
                warnings.warn(
                    "The fit was still improving when it stopped. Set epochs=.", stacklevel=2
                )
                return
            self.optimiser.set_rate(settings.learning_rate / 2**progress.halvings)
            self._seed()
            for batch in itertools.islice(batches, math.ceil(min(length, most - progress.steps))):
                loss, late = self._step(batch, deadline)
                if not math.isfinite(loss):
                    self._diverged(loss, batch)
                    return
                progress.steps += 1
                bar.update(progress.steps / self.epoch - bar.n)
                if late:
                    break
            if not self._review():
                return
            bar.set_postfix_str(f"best loss {progress.best:.4f} an event")
            if checkpoint is not None and processes.leads():
                self._save(checkpoint)

    def _batches(self) -> Iterator[Pieces]:
        """The batches from the current step on; they depend on the seed and the step alone."""
        events, alike = self.settings.batch_events, MIXED * self.model.conventions.endings
        endless = itertools.chain.from_iterable(
            self.pieces.batches(events, np.random.default_rng([self.seed, at]), alike)
            for at in itertools.count()
        )
        return itertools.islice(endless, self.progress.steps, None)

    def _seed(self) -> None:
        key = [self.seed, self.progress.steps, processes.share().start]
        seed, device = int(np.random.default_rng(key).integers(2**62)), self.model.device
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)

    def _step(self, batch: Pieces, deadline: float) -> tuple[float, bool]:
        """The batch's loss, and whether time is up."""
        self.model.train()
        # One weight for every batch, so that every event counts the same.
        weight = self.epoch / float((self.pieces.scored + 1).sum())
        record = self.data.pad(batch.take(processes.share()))
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Encountered NaN")
            loss = self.svi.step(record, weight=weight, unrolled=True)
        loss, late = self._added(loss, time.monotonic() > deadline)
        return loss, bool(late)

    def _added(self, *numbers: float) -> list[float]:
        values = torch.tensor(numbers, dtype=torch.float64, device=self.model.device)
        processes.add_up([values])
        return values.tolist()

    def _loss(self) -> float:
        """The negative log-likelihood per event of the cases that are checked."""
        self.model.eval()
        data, pieces = self.checked
        batches = scored_batches(self.model, data, pieces.take(processes.share()))
        (total,) = self._added(sum(float(batch.scores.total.sum()) for batch in batches))
        return -total / max(int(pieces.scored.sum()), 1)

    def _review(self) -> bool:
        """Check the averaged weights, and keep them if they are the best. False if diverged."""
        progress = self.progress
        with self.optimiser.averaged():
            loss = self._loss()
            if loss < progress.best:
                self.best = self._weights()
        if not loss < progress.curve[0][1] + WILD:
            self._diverged(loss, None)
            return False
        progress.stale = 0 if loss < progress.best - self.gain else progress.stale + 1
        progress.halvings += progress.stale > 1
        progress.curve.append((progress.steps / self.epoch, loss))
        return True

    def _diverged(self, loss: float, batch: Pieces | None) -> None:
        self.model.load_state_dict(self.best)
        epoch, best = min(self.progress.curve, key=lambda point: point[1])
        if batch is not None:
            self._check_possible(self.data, batch)
        message = (
            f"The fit diverged in epoch {self.progress.steps // self.epoch + 1}: the loss became "
            f"{loss:.3g}. Try a learning_rate below {self.settings.learning_rate:.3g}. The model "
        )
        if not epoch:
            raise Error(message + "has its starting weights, which were still the best.")
        message += f"keeps its best weights, from epoch {math.ceil(epoch)} (loss {best:.4g})."
        warnings.warn(message, stacklevel=2)

    def _check_possible(self, data: Encoded, pieces: Pieces) -> None:
        self.model.eval()
        for batch in scored_batches(self.model, data, pieces):
            check_finite(self.model, data, batch)

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.model.state_dict().items()}

    def _identity(self) -> str:
        """What must be the same for a checkpoint to be resumed; the limits may differ."""
        settings = replace(self.settings, epochs=0, time_limit=0, patience=0)
        shapes = {name: tuple(value.shape) for name, value in self.best.items()}
        digest = hashlib.sha256(repr((settings, self.seed, shapes, self.model.options)).encode())
        for data in (self.data, self.checked[0]):
            for tensor in (data.events.gap, data.events.mark, data.finished, data.silence):
                digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def _save(self, path: FilePath) -> None:
        tensors = grouped(
            now=self.model.state_dict(), best=self.best, adam=self.optimiser.tensors()
        )
        header = {"identity": self._identity(), "progress": asdict(self.progress)}
        write_tensors(path, "checkpoint", tensors, header)

    def _resume(self, path: FilePath) -> None:
        tensors, header = read_tensors(path, "checkpoint")
        if header["identity"] != self._identity():
            raise Error(
                f"{path} is the checkpoint of a fit with another log, model, seed or settings. "
                "Delete it, or name another file."
            )
        self.progress = _Progress(**header["progress"])
        self.progress.curve = [(epoch, loss) for epoch, loss in self.progress.curve]
        self.best = group(tensors, "best")
        self.model.load_state_dict(group(tensors, "now"))
        self.optimiser.restore(group(tensors, "adam"), self.progress.steps)
