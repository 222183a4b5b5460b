"""The options of a benchmark run, and the Python environments that it starts processes in."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from peers import CACHE
from servers import environment

ROOT = Path(__file__).resolve().parents[1]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Interpreter:
    """A Python executable that runs this checkout, optionally with kernels limited to AVX2."""

    python: Path = Path(sys.executable)
    avx2_only: bool = False

    def environment(self, **more: str) -> dict[str, str]:
        packages = os.pathsep.join(str(ROOT / part) for part in ("service", "trainer"))
        if self.avx2_only:
            more |= {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": ""}
            more["NUMBA_CACHE_DIR"] = str(CACHE / "avx2-kernels")
        return environment({"PYTHONPATH": packages, **more})


MAIN_PYTHON = Interpreter()
AVX2_PYTHON = Interpreter(avx2_only=True)


@dataclass(frozen=True)
class RunOptions:
    """The command's options. Its `--help` explains them."""

    data: Path
    validation: bool = False
    most: int | None = None
    mediapipe: Interpreter | None = None
    labels: Path | None = None
    own: list[Path] = field(default_factory=list)
    yolo: list[Path] = field(default_factory=list)
    head_meshes: Path | None = None

    @property
    def rounds(self) -> int:
        return 1 if self.most else 5

    @property
    def aflw(self) -> Path:
        return self.data / "aflw" / ("val" if self.validation else "test")

    @property
    def ibug(self) -> list[Path]:
        parts = ["train"] if self.validation else ["test-common", "test-challenging"]
        return [self.data / "300w" / part for part in parts]

    @property
    def fairface(self) -> Path:
        return self.data / "fairface" / ("train.csv" if self.validation else "val.csv")

    @property
    def photos(self) -> Path:
        return self.data / ("300w/train" if self.validation else "photos")

    @property
    def yunet(self) -> str:
        """The path of a YuNet file in DATA/../models, or else the name that downloads one."""
        return str(next(self.data.parent.glob("models/*yunet*.onnx"), "yunet"))

    @property
    def face_landmarker(self) -> Path:
        return self.data.parent / "models/face_landmarker.task"

    def some(self, items: Sequence[Item]) -> Sequence[Item]:
        """Returns all the items, or in a trial run an evenly spaced sample of them."""
        return items[:: max(1, len(items) // self.most)][: self.most] if self.most else items
