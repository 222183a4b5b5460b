"""Reads and writes a landmark model's .facepin file. See docs/internals.md."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from facepin.geometry import Array
from facepin.model.arrays import SCORE_FEATURES, Convention, Layer, Model, Network, Retries, Stage
from facepin.model.container import Header, read_container, write_container

FORMAT_VERSION = 3
_STAGE_ARRAYS = ("anchors", "offsets", "nodes", "leaves", "basis")
_LAYER_ARRAYS = ("weights", "bias", "scales")
_HEADS = {"judge": "confidence_head", "point_judge": "point_head", "pupils": "pupil_head"}
_FIRST_VERSION_FEATURES = 5


class _RetryRules(BaseModel):
    model_config = ConfigDict(extra="forbid", from_attributes=True, allow_inf_nan=False)

    sure: float
    odd: float
    plausible: float
    keep: int
    refits: int
    roams: bool


class _Header(Header):
    version: int = FORMAT_VERSION
    convention: Convention
    reach: float
    start_stages: int
    stage_count: int
    contrast_groups: dict[str, int]
    network_crop: tuple[int, float] | None
    # Version 1 ends here.
    large_network_crop: tuple[int, float] | None = None
    retries: _RetryRules | None = None
    tight_box: tuple[float, float, float] | None = None
    visibility_weight: float = 0.0
    # Version 2 ends here.
    layer_steps: dict[str, list[tuple[int, int]]] = Field(default_factory=dict)
    """For each network: the stride and the padding of each layer."""


def write_model(model: Model, path: Path) -> None:
    stages = {f"stage{index}": stage for index, stage in enumerate(model.stages)}
    stages |= {key: head for key, name in _HEADS.items() if (head := getattr(model, name))}
    arrays: dict[str, Array] = {
        "mean_shape": model.mean_shape,
        "starts": model.starts,
        "calibration": model.calibration,
    }
    for name, stage in stages.items():
        arrays |= {f"{name}.{part}": getattr(stage, part) for part in _STAGE_ARRAYS}
    if model.retries:
        arrays["search_starts"] = model.retries.starts

    layer_steps = {}

    def add_network(name: str, network: Network | None) -> tuple[int, float] | None:
        if network is None:
            return None
        if network.graph:
            arrays[name] = np.frombuffer(network.graph, np.uint8)
        for index, layer in enumerate(network.layers):
            for part in _LAYER_ARRAYS:
                arrays[f"{name}.{index}.{part}"] = getattr(layer, part)
        layer_steps[name] = [(layer.stride, layer.padding) for layer in network.layers]
        return network.size, network.span

    header = _Header(
        card=model.card,
        convention=model.convention,
        reach=model.reach,
        start_stages=model.start_stages,
        stage_count=len(model.stages),
        contrast_groups={name: stage.contrast_group for name, stage in stages.items()},
        network_crop=add_network("network", model.network),
        large_network_crop=add_network("large_network", model.large_network),
        retries=_RetryRules.model_validate(model.retries) if model.retries else None,
        tight_box=model.tight_box,
        visibility_weight=model.visibility_weight,
        layer_steps=layer_steps,
    )
    write_container(header, arrays, path)


def read_model(path: Path) -> Model:
    return read_container(path, _Header, _assemble)


def _assemble(header: _Header, arrays: dict[str, Array]) -> Model:
    def stage(name: str) -> Stage:
        parts = {part: arrays[f"{name}.{part}"] for part in _STAGE_ARRAYS}
        return Stage(**parts, contrast_group=header.contrast_groups[name])

    def network(name: str, crop: tuple[int, float] | None) -> Network | None:
        layers = tuple(
            Layer(
                **{part: arrays[f"{name}.{index}.{part}"] for part in _LAYER_ARRAYS},
                stride=stride,
                padding=padding,
            )
            for index, (stride, padding) in enumerate(header.layer_steps.get(name, ()))
        )
        return Network(*crop, layers, b"" if layers else arrays[name].tobytes()) if crop else None

    heads = {name: stage(key) for key, name in _HEADS.items() if key in header.contrast_groups}
    calibration, rules = arrays["calibration"], header.retries
    if header.version == 1 and calibration.shape == (_FIRST_VERSION_FEATURES + 1,):
        unused = np.zeros(SCORE_FEATURES - _FIRST_VERSION_FEATURES)
        calibration = np.insert(calibration, _FIRST_VERSION_FEATURES, unused)[None]
    return Model(
        card=header.card,
        mean_shape=arrays["mean_shape"],
        stages=tuple(stage(f"stage{index}") for index in range(header.stage_count)),
        convention=header.convention,
        reach=header.reach,
        network=network("network", header.network_crop),
        starts=arrays["starts"],
        start_stages=header.start_stages,
        confidence_head=heads.get("confidence_head"),
        calibration=calibration,
        point_head=heads.get("point_head"),
        visibility_weight=header.visibility_weight,
        pupil_head=heads.get("pupil_head"),
        large_network=network("large_network", header.large_network_crop),
        retries=Retries(arrays["search_starts"], **rules.model_dump()) if rules else None,
        tight_box=header.tight_box,
    )
