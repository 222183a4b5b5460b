"""Runs steps in the order of their dependencies, and skips those that are up to date.

A step works in the folder WORK/NAME/KEY, where KEY is a hash of its command and of its inputs'
contents. So an interrupted step finds its own partial work again, a changed step starts in an
empty folder, and no earlier result is overwritten.
"""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facepin.errors import FacepinError, OptionError
from facepin.io.atomic import write_atomically
from facepin.io.guard import Guard
from facepin.model.bundled import SUFFIX
from facepin.model.container import VERSION_DIGITS
from facepin_trainer.bundled.hashing import content_hash, hash_of
from facepin_trainer.bundled.rebuild.cards import read_card, stamp_card, version_of
from facepin_trainer.config import read_config, take_terms

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_TINY_DESCRIPTION = "A tiny trial of the rebuild. It did not learn from the data named here."


@dataclass(frozen=True)
class Source:
    """A file or folder that the user downloads into the folder of sources."""

    name: str
    sha256: str
    """Its `content_hash`."""
    origin: str
    """Where to get it."""
    research_only: bool = False


@dataclass(frozen=True)
class Step:
    """Makes the file or folder `name`. It must be safe to repeat after an interruption."""

    name: str
    command: str
    """The arguments of `facepin-trainer`, or `MODULE:FUNCTION NAME=VALUE...`.

    `{out}` stands for the result's path, and `{cache}` for a folder that outlives changes to the
    step. Any other `{NAME}` is an input: a source, another step, or a .toml recipe.
    """
    tiny: str = ""
    """Further arguments for a tiny run, which override the command's."""
    mediapipe: bool = False
    """Whether it runs in the Python environment that has MediaPipe."""
    reads: tuple[Path, ...] = ()
    """Data files inside the package that the result depends on."""
    revision: int = 1
    """Raise this when a change to the code makes earlier results wrong."""


@dataclass(frozen=True)
class Result:
    path: Path
    sha256: str
    parents: dict[str, str] = field(default_factory=dict)
    """The versions, by name, that the card of a model made from this result must list."""
    research_only: bool = False


@dataclass
class Builder:
    known: Mapping[str, Source | Step]
    sources: Path
    recipes: Path
    work: Path
    reused: Mapping[str, Path] = field(default_factory=dict)
    """Existing files or folders that take the place of steps or sources, by name."""
    mediapipe_python: str = sys.executable
    tiny: bool = False
    _results: dict[str, Result] = field(default_factory=dict, init=False)

    def build(self, targets: Iterable[str]) -> dict[str, Path]:
        """Checks every source that `targets` need, makes them, and returns where they are."""
        targets = list(targets)
        needed = self._with_inputs(targets)
        problems = []
        for name in needed:
            if name in self.reused:
                self._results[name] = self._reuse(name)
            elif isinstance(source := self.known[name], Source):
                problems += self._check(source)
        if problems:
            raise OptionError("\n".join(["some sources are missing or differ:", *problems]))
        for name in needed:
            if name not in self._results and isinstance(step := self.known[name], Step):
                self._results[name] = self._make(step)
        return {name: self._results[name].path for name in targets}

    def _with_inputs(self, names: Iterable[str]) -> list[str]:
        """`names` and all that they depend on, with each input before its first user."""
        ordered = []
        for name in names:
            if name not in self.reused and isinstance(step := self.known[name], Step):
                ordered += self._with_inputs(self._parse(step)[1])
            ordered.append(name)
        return list(dict.fromkeys(ordered))

    def _parse(self, step: Step) -> tuple[list[str], list[str], list[str]]:
        """The words of the step's command, the sources and steps that it names, and its recipes."""
        command = f"{step.command} {step.tiny}" if self.tiny else step.command
        names = [name for name in _PLACEHOLDER.findall(command) if name not in ("out", "cache")]
        recipes = [name for name in names if name.endswith(".toml")]
        return shlex.split(command), [name for name in names if name not in recipes], recipes

    def _check(self, source: Source) -> list[str]:
        path = self.sources / source.name
        if not path.exists():
            return [f"- {path} is missing. Get {source.origin}."]
        found = content_hash(path)
        if found != source.sha256 and not self.tiny:
            return [
                f"- {path} has the hash {found}, not {source.sha256}. Get {source.origin}, or "
                f"accept your copy with --reuse {source.name}={path}."
            ]
        self._results[source.name] = Result(path, found, research_only=source.research_only)
        return []

    def _make(self, step: Step) -> Result:
        words, input_names, recipe_names = self._parse(step)
        inputs = {name: self._results[name] for name in input_names}
        paths = {name: self.recipes / name for name in recipe_names}
        settings = [read_config(path) for path in paths.values()]
        # The card's text is kept out of the key, so that rewording it does not retrain a model.
        terms: dict[str, Any] = {}
        for table, path in zip(settings, paths.values(), strict=True):
            terms |= take_terms(table, path)
        restricted = [name for name, result in inputs.items() if result.research_only]
        if restricted and terms.get("commercial_use"):
            raise OptionError(
                f"{step.name} is to allow commercial use, but {restricted[0]} does not allow it"
            )
        recipe = hash_of([words, settings, step.revision, [*map(content_hash, step.reads)]])
        key = hash_of([recipe, [result.sha256 for result in inputs.values()]])
        folder = self.work / step.name / key[:VERSION_DIGITS]
        out, done = folder / step.name, folder / "done.sha256"
        paths |= {name: result.path for name, result in inputs.items()}
        paths |= {"out": out, "cache": folder.with_name("cache")}

        folder.mkdir(parents=True, exist_ok=True)
        with Guard(overwrite=True) as guard:
            guard.claim(done)
            if done.exists() and out.exists():
                print(f"{step.name} is up to date.", file=sys.stderr)
            else:
                done.unlink(missing_ok=True)
                self._run(step, words, paths)
                write_atomically(done, content_hash(out).encode())
            parents = {name: v for each in inputs.values() for name, v in each.parents.items()}
            if out.suffix == SUFFIX:
                terms |= {"description": _TINY_DESCRIPTION} if self.tiny else {}
                stamp_card(out, terms, recipe[:VERSION_DIGITS], parents)
                parents = parents | {out.stem: version_of(out)}
        return Result(out, done.read_text(), parents, bool(restricted))

    def _run(self, step: Step, words: list[str], paths: Mapping[str, Path]) -> None:
        if any("{cache}" in word for word in words):
            paths["cache"].mkdir(exist_ok=True)
        module = f"{__package__}.call" if ":" in words[0] else "facepin_trainer"
        command = [self.mediapipe_python if step.mediapipe else sys.executable, "-m", module]
        command += [
            _PLACEHOLDER.sub(lambda match: str(paths[match[1]].absolute()), word) for word in words
        ]
        print(f"Making {step.name}: {shlex.join(command)}", file=sys.stderr, flush=True)
        if subprocess.call(command):
            raise FacepinError(f"the step {step.name} failed; the same command resumes from it")

    def _reuse(self, name: str) -> Result:
        """Takes an existing file as a result. Cards list it as a parent, by its version."""
        path = self.reused[name]
        sha256 = content_hash(path)
        if name.endswith(SUFFIX):
            research_only = not read_card(path).commercial_use
            return Result(path, sha256, {Path(name).stem: version_of(path)}, research_only)
        replaced = self.known[name]
        research_only = isinstance(replaced, Source) and replaced.research_only
        return Result(path, sha256, {name: sha256[:VERSION_DIGITS]}, research_only)
