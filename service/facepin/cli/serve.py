"""The `facepin serve` command, which has a flag for each of the service's settings."""

import argparse
import os
from typing import get_origin

from facepin.http.settings import PREFIX, ServiceSettings, flag_name, load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Every flag is also a variable: --max-boxes is {PREFIX}MAX_BOXES."
    parser.argument_default = argparse.SUPPRESS
    for name, field in ServiceSettings.model_fields.items():
        text = str(field.description)
        if field.default_factory is None and field.default:
            text += f" (default: {field.default})"
        if field.annotation is bool:
            parser.add_argument(flag_name(name), action=argparse.BooleanOptionalAction, help=text)
        elif get_origin(field.annotation) is list:
            parser.add_argument(flag_name(name), action="append", help=f"{text}; may be repeated")
        else:
            parser.add_argument(flag_name(name), help=text)


def run(args: argparse.Namespace) -> int:
    flags = {
        name: value for name, value in vars(args).items() if name in ServiceSettings.model_fields
    }
    settings = load_settings(flags)
    # On import, these libraries start a thread for each host core. The service has its own threads.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ[variable] = "1"
    from facepin.http.server import serve

    serve(settings)
    return 0
