"""The models that ship inside the package."""

from pathlib import Path

from facepin.errors import UnknownModelError

SUFFIX = ".facepin"
DEFAULT_MODEL = "face68-open"
_FOLDER = Path(__file__).parents[1] / "models"


def bundled_names() -> list[str]:
    """The bundled models' names, the default first. An installation may have left some out."""
    names = sorted(path.stem for path in _FOLDER.glob(f"face68*{SUFFIX}"))
    return sorted(names, key=lambda name: name != DEFAULT_MODEL)


def find_model(name_or_path: str | Path) -> Path:
    if isinstance(name_or_path, str) and name_or_path in bundled_names():
        return _FOLDER / f"{name_or_path}{SUFFIX}"
    if Path(name_or_path).exists():
        return Path(name_or_path)
    raise UnknownModelError(
        f"unknown model {str(name_or_path)!r}: it is neither a file nor one of the bundled "
        f"models ({', '.join(bundled_names())})"
    )
