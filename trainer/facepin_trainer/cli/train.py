"""facepin-trainer train"""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from facepin.errors import OptionError
from facepin.io.guard import Guard
from facepin.model.bundled import bundled_names
from facepin_trainer.cli.data_options import add_data_arguments, add_overwrite_argument, read_data
from facepin_trainer.config import Terms, read_config, take_terms
from facepin_trainer.settings import Settings
from facepin_trainer.training.presets import FINE_TUNE, PRESETS, settings_for, validate_settings

# A fine-tuned model keeps its parent's networks, search and scores, which these settings are for.
_PARENTS_SETTINGS = (
    *("network_samples", "large_samples", "search", "search_photos", "two_sided"),
    *("judge_trees", "point_judge_trees", "good_error", "retry_below"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    add_path = partial(parser.add_argument, type=Path, metavar="FILE")
    add_data = partial(parser.add_argument, type=Path, metavar="DATA", nargs="+")
    add_path("--out", required=True, help="the model file")
    add_overwrite_argument(parser)
    parser.add_argument(
        "--preset", choices=PRESETS, type=str.lower, help="default: ert, or fine-tune"
    )
    add_path("--config", help="a TOML file of settings; flags override it")
    add_data("--extra-data", help="more labelled data, in any convention, for a start network")
    parser.add_argument(
        "--start-from",
        metavar="MODEL",
        help="fine-tune this model, a bundled name or a file; or else a folder that "
        "--keep-checkpoint kept, whose networks are trained further",
    )
    add_data("--test", help="data to measure the finished model on, for its card; never trained on")
    add_path(
        "--emphasise",
        help="a table whose first column names images that the trees see three times as often",
    )
    parser.add_argument(
        "--keep-checkpoint",
        action="store_true",
        help="keep FILE.checkpoint, so that a run with other tree settings reuses the network",
    )
    card = parser.add_argument_group("the model card")
    for name, field in Terms.model_fields.items():
        _add_flag(card, name, field.annotation is not str, None)
    group = parser.add_argument_group("settings", "Lengths are in box sides.")
    for name, field in Settings.model_fields.items():
        _add_flag(group, name, field.annotation is bool, field.description)


def _add_flag(group: Any, name: str, is_switch: bool, meaning: str | None) -> None:
    kind = {"action": BooleanOptionalAction} if is_switch else {"metavar": "X"}
    group.add_argument(f"--{name.replace('_', '-')}", default=SUPPRESS, help=meaning, **kind)


def run(args: Namespace) -> int:
    from facepin.model.container import is_model_file

    start = Path(args.start_from) if args.start_from else None
    with Guard([args.config, start, args.emphasise], args.overwrite) as guard:
        # The lock also keeps other runs out of the checkpoint folder, which is named after --out.
        guard.claim(args.out, is_model_file)
        return _train(args, guard)


def _train(args: Namespace, guard: Guard) -> int:
    flags = vars(args)
    chosen = read_config(args.config) if args.config else {}
    # A bundled model's name means that model, even if a folder has the same name.
    is_checkpoint = (
        args.start_from not in (None, *bundled_names()) and Path(args.start_from).is_dir()
    )
    fine_tunes = args.start_from is not None and not is_checkpoint
    preset = str(chosen.pop("preset", FINE_TUNE if fine_tunes else "ert")).lower()
    preset = args.preset or preset
    if preset not in PRESETS:
        raise OptionError(f"there is no preset {preset!r}: choose from {', '.join(PRESETS)}")
    if fine_tunes != (preset == FINE_TUNE):
        raise OptionError(f"--start-from MODEL and the preset {FINE_TUNE} only go with each other")
    terms = take_terms(chosen, args.config)
    terms |= {name: flags[name] for name in Terms.model_fields if name in flags}
    chosen |= {name: flags[name] for name in Settings.model_fields if name in flags}
    # Bad settings are refused before the slow imports and before any data is read.
    validate_settings(PRESETS[preset] | chosen)

    from facepin.aligner import Aligner
    from facepin.io.tables import read_rows
    from facepin_trainer.augment.corpus import is_corpus
    from facepin_trainer.checks.checking import require_usable
    from facepin_trainer.training.run import train, train_from
    from facepin_trainer.training.sources import TrainingSources

    corpora = [path for path in args.data if is_corpus(path)]
    labelled = [path for path in args.data if path not in corpora]
    parent = Aligner(args.start_from) if fine_tunes else None
    if parent:
        unused = {
            "a corpus": corpora,
            "--extra-data": args.extra_data,
            "--emphasise": args.emphasise,
        }
        unused["--keep-checkpoint"] = args.keep_checkpoint
        unused |= {name: name in chosen for name in _PARENTS_SETTINGS}
        if given := [name for name, value in unused.items() if value]:
            raise OptionError(f"fine-tuning a model has no use for {given[0]}")
    dataset, extra, test = (
        read_data(Namespace(**flags | {"data": paths}), guard, held_out=paths is args.test)
        if paths
        else None
        for paths in (labelled, args.extra_data, args.test)
    )
    for each in filter(None, (dataset, extra, test)):
        require_usable(each)
    rows = read_rows(args.emphasise) if args.emphasise else []
    emphasised = {PureWindowsPath(row.text(0)).name.casefold() for row in rows}
    settings = settings_for(preset, dataset, chosen)
    if parent and dataset:
        model = train_from(parent, dataset, settings, args.out, terms, test=test)
        summary = (
            f"{parent.name} with a linear map and {len(model.corrections[-1].stages)} more stages"
        )
    else:
        model = train(
            TrainingSources(dataset, corpora, extra, emphasised),
            settings,
            args.out,
            terms,
            test=test,
            start_from=Path(args.start_from) if is_checkpoint else None,
            keep_checkpoint=args.keep_checkpoint,
        )
        summary = f"{len(model.stages)} stages"
    print(f"Wrote {args.out}: {summary}, {args.out.stat().st_size / 1e6:.1f} MB.")
    return 0
