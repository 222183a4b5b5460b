"""Runs a step that is a function: python -m THIS_MODULE MODULE:FUNCTION NAME=VALUE..."""

import sys
from pkgutil import resolve_name

from pydantic import validate_call

from facepin.errors import FacepinError, describe

if __name__ == "__main__":
    function, *words = sys.argv[1:]
    arguments = dict(word.split("=", 1) for word in words)
    try:
        # pydantic converts each value from text to the type of its parameter.
        validate_call(resolve_name(function))(**arguments)
    except (FacepinError, OSError) as error:
        sys.exit(describe(error))
