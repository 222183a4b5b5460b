"""The models that ship inside the package."""

from pathlib import Path

from facepin.errors import UnknownModelError

SUFFIX = ".facepin"
_FOLDER = Path(__file__).parents[1] / "models"


def bundled_names() -> list[str]:
    """Their names, the default first."""
    return sorted(path.stem for path in _FOLDER.glob(f"*{SUFFIX}"))


def default_name() -> str:
    names = bundled_names()
    if not names:
        raise UnknownModelError("this installation has no bundled model: give a model's path")
    return names[0]


def find_model(name_or_path: str | Path) -> Path:
    if isinstance(name_or_path, str) and name_or_path in bundled_names():
        return _FOLDER / f"{name_or_path}{SUFFIX}"
    if Path(name_or_path).exists():
        return Path(name_or_path)
    raise UnknownModelError(
        f"unknown model {str(name_or_path)!r}: it is neither a file nor one of the bundled "
        f"models ({', '.join(bundled_names())})"
    )
