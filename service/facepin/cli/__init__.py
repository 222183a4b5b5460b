"""The `facepin` command, and the dispatcher that it shares with `facepin-trainer`."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module

from facepin.errors import FacepinError, describe
from facepin.io.atomic import naming

COMMANDS = {
    "serve": ("serve", "run the HTTP service"),
    "align": ("align", "find the landmarks in images"),
    "track": ("track", "follow faces through a video"),
    "bulk": ("bulk", "align a large data set on Ray"),
    "info": ("info", "show a model's card"),
    "compile": ("compile", "compile the kernels ahead, as when building an image"),
}
INTERRUPTED = 130
BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    # If SciPy is installed, numba imports it, which is slow and of no use to our kernels. Block
    # that import, except when called from Python or for `bulk`, as the caller or Ray may need it.
    if argv is None and sys.argv[1:2] != ["bulk"]:
        sys.modules["scipy"] = None  # type: ignore[assignment]
    return dispatch("facepin", __name__, COMMANDS, argv)


def dispatch(
    prog: str,
    package: str,
    commands: Mapping[str, tuple[str, str]],
    argv: Sequence[str] | None = None,
) -> int:
    """Run the command that `argv` names, and return its exit status.

    `commands` maps each name to its module in `package` and a line of help. Only the chosen module
    is imported. It must define `add_arguments(parser)` and `run(args) -> int`.
    """
    if argv is None:
        argv = sys.argv[1:]
        # Skip garbage collection at exit. On numba's objects it takes a quarter of a short run.
        atexit.register(gc.freeze)
    parser = argparse.ArgumentParser(prog=prog)
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (module, summary) in commands.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            command = import_module(f"{package}.{module}")
            command.add_arguments(subparser)
    args = parser.parse_args(argv)
    if args.version:
        print(prog, import_module("importlib.metadata").version("facepin"))
        return 0
    if args.command is None:
        parser.error(f"choose a command: {', '.join(commands)}")
    try:
        status: int = command.run(args)
        with naming("standard output"):
            sys.stdout.flush()
    except (FacepinError, OSError) as error:
        try:
            sys.stdout.flush()
        except OSError:  # Redirect standard output, or Python would report this again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has read enough.
            return BROKEN_PIPE
        print(f"{prog}: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return status
