"""Saves a run's progress, so that it can resume. A checkpoint holds weights, and never images."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from facepin.errors import OptionError
from facepin.io.atomic import write_atomically
from facepin.model.arrays import Model
from facepin.model.file import read_model, write_model
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.datasets.dataset import first_few
from facepin_trainer.settings import Settings

# The settings that affect a network's weights, besides its width and its number of samples.
_NETWORK_SETTINGS = {"seed", "mirror", "network_roll", "forehead_boxes", "extra_share"}
# The settings that only apply once the stages are trained, so changing them keeps the checkpoint.
_SCORING_SETTINGS = {"judge_trees", "point_judge_trees", "retry_below"}
_MAX_HASHED_CROPS = 5000
_DATA = "data"


class NetworkRun(NamedTuple):
    """The size of one start network to train, and the file that its progress is saved to."""

    width: int
    samples: int
    is_large: bool
    checkpoint: Path
    start: Path | None
    """The checkpoint file of an earlier run, which gives the initial weights."""


class Checkpoint:
    """A run's checkpoint files: one for the stages trained so far, and one for each network.

    Each file's name contains a hash of the data and of the settings that affect it, so a run never
    resumes from the files of a different one. `start_from` is the checkpoint folder of an earlier
    run, whose networks give the initial weights.
    """

    def __init__(
        self, folder: Path, caches: Sequence[CropCache], settings: Settings, start_from: Path | None
    ) -> None:
        data = hashlib.sha256()
        for cache in caches:
            for labels in (cache.shapes, cache.hidden, cache.emphasis):
                data.update(labels.tobytes())
            for crop in cache.crops[:: 1 + len(cache.crops) // _MAX_HASHED_CROPS, 0]:
                data.update(cache.pixels[crop["first"] :][: crop["width"] * crop["height"]].data)

        def path(name: str, inputs: object) -> Path:
            key = hashlib.sha256(data.digest() + str(inputs).encode()).hexdigest()[:16]
            return folder / name.format(key)

        def network_run(width: int, samples: int, is_large: bool) -> NetworkRun | None:
            kind = f"{'large' if is_large else 'small'}-{width}"
            earlier = start_from.glob(f"{kind}-*.pt") if start_from else ()
            start = max(earlier, key=lambda file: file.stat().st_mtime, default=None)
            network_settings = settings.model_dump_json(include=_NETWORK_SETTINGS)
            inputs = network_settings, settings.detector_boxes > 0, samples, start and start.name
            run = NetworkRun(width, samples, is_large, path(kind + "-{}.pt", inputs), start)
            return run if samples else None

        self.network = network_run(settings.network_width, settings.network_samples, False)
        self.large_network = network_run(settings.large_width, settings.large_samples, True)
        self._runs = [run for run in (self.network, self.large_network) if run]
        if start_from and not any(run.start for run in self._runs):
            raise OptionError(f"{start_from} holds no network of the width that this run trains")
        names = [run.checkpoint.name for run in self._runs]
        stage_settings = settings.model_dump_json(exclude=_SCORING_SETTINGS)
        self._model_path = path("model-{}.facepin", (stage_settings, names))
        self._folder = folder
        folder.mkdir(exist_ok=True)
        inputs = settings.model_dump(exclude=_SCORING_SETTINGS) | {_DATA: data.hexdigest()}
        inputs["start_from"] = " ".join(run.start.name for run in self._runs if run.start) or None
        self._record = folder / "inputs.json"
        self.changes = _changes(self._record, inputs)
        """In words, how this run differs from the last one that used the folder; empty if not."""
        write_atomically(self._record, json.dumps(inputs).encode())

    def load(self) -> Model | None:
        return read_model(self._model_path) if self._model_path.exists() else None

    def save(self, model: Model) -> None:
        write_model(model, self._model_path)

    def remove(self) -> None:
        for path in (self._model_path, self._record, *(run.checkpoint for run in self._runs)):
            path.unlink(missing_ok=True)
        if not any(self._folder.iterdir()):
            self._folder.rmdir()


def _changes(record: Path, inputs: dict[str, Any]) -> str:
    try:
        earlier = dict(json.loads(record.read_bytes()))
    except (OSError, ValueError, TypeError):
        return ""
    changed = [name for name, value in inputs.items() if earlier.get(name, value) != value]
    # Many settings follow from the data, and a setting such as the seed changes the data's split.
    if named := [
        f"--{name.replace('_', '-')} (was {earlier[name]})" for name in changed if name != _DATA
    ]:
        return f"{first_few(named)} changed"
    return "the images or their labels changed" if changed else ""
