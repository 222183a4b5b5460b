"""What an interrupted run leaves behind: the model so far, and never an image."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from facepin.errors import OptionError
from facepin.model.arrays import Model
from facepin.model.file import read_model, write_model
from facepin_trainer.augment.crop_cache import CropCache
from facepin_trainer.settings import Settings

# All that changes what a network learns, apart from its width and its number of samples.
_NETWORK_SETTINGS = {"seed", "mirror", "network_roll", "forehead_boxes", "extra_share"}
_SCORING_SETTINGS = {"judge_trees", "point_judge_trees", "retry_below"}
_MOST_CROPS_HASHED = 5000


class NetworkRun(NamedTuple):
    width: int
    samples: int
    is_large: bool
    checkpoint: Path
    start: Path | None
    """Another run's checkpoint, whose weights this one starts from."""


class Checkpoint:
    """Files are named after the data and settings, so that a changed run cannot resume wrongly.

    `start_from` is the kept checkpoint folder of an earlier run, whose networks are trained on.
    """

    def __init__(
        self,
        folder: Path,
        caches: Sequence[CropCache],
        settings: Settings,
        start_from: Path | None = None,
    ) -> None:
        data = hashlib.sha256()
        for cache in caches:
            for labels in (cache.shapes, cache.hidden, cache.emphasis):
                data.update(labels.tobytes())
            for crop in cache.crops[:: 1 + len(cache.crops) // _MOST_CROPS_HASHED, 0]:
                data.update(cache.pixels[crop["first"] :][: crop["width"] * crop["height"]].data)

        def path(name: str, chosen: object) -> Path:
            key = hashlib.sha256(data.digest() + str(chosen).encode()).hexdigest()[:16]
            return folder / name.format(key)

        def network_run(width: int, samples: int, is_large: bool) -> NetworkRun | None:
            kind = f"{'large' if is_large else 'small'}-{width}"
            earlier = start_from.glob(f"{kind}-*.pt") if start_from else ()
            start = max(earlier, key=lambda file: file.stat().st_mtime, default=None)
            shaping = settings.model_dump_json(include=_NETWORK_SETTINGS)
            chosen = shaping, settings.detector_boxes > 0, samples, start and start.name
            run = NetworkRun(width, samples, is_large, path(kind + "-{}.pt", chosen), start)
            return run if samples else None

        self.network = network_run(settings.network_width, settings.network_samples, False)
        self.large_network = network_run(settings.large_width, settings.large_samples, True)
        self._runs = [run for run in (self.network, self.large_network) if run]
        if start_from and not any(run.start for run in self._runs):
            raise OptionError(f"{start_from} holds no network of the width that this run trains")
        names = [run.checkpoint.name for run in self._runs]
        growing = settings.model_dump_json(exclude=_SCORING_SETTINGS)
        self._model_path = path("model-{}.facepin", (growing, names))
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def load(self) -> Model | None:
        return read_model(self._model_path) if self._model_path.exists() else None

    def save(self, model: Model) -> None:
        write_model(model, self._model_path)

    def remove(self) -> None:
        for path in (self._model_path, *(run.checkpoint for run in self._runs)):
            path.unlink(missing_ok=True)
        if not any(self._folder.iterdir()):
            self._folder.rmdir()
