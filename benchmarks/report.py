"""Formats the benchmarks' results as Markdown tables."""

import platform
import re
import textwrap
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from llvmlite import binding

from context import RunOptions
from facepin.geometry import Array
from facepin.threads import usable_cpus

Row = dict[str, str]

VECTOR_INSTRUCTIONS = {
    "sse4.2": "SSE4.2",
    "avx2": "AVX2",
    "avxvnni": "AVX-VNNI",
    "avx512f": "AVX-512",
    "avx512vnni": "AVX-512 VNNI",
    "amx-int8": "AMX",
    "neon": "NEON",
    "dotprod": "NEON dot products",
    "sve": "SVE",
}


def describe_machine(run: RunOptions) -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    features = binding.get_host_cpu_features()
    vectors = [name for feature, name in VECTOR_INSTRUCTIONS.items() if features.get(feature)]
    libraries = [f"{name} {version(name)}" for name in ("numba", "onnxruntime", "dlib-bin")]
    text = (
        f"Measured on {usable_cpus()} cores of an {named[1] if named else platform.machine()} "
        f"({binding.get_host_cpu_name()}) with {', '.join(vectors)}; "
        f"Python {platform.python_version()}, {', '.join(libraries)}."
    )
    if run.validation or run.most:
        text += " A trial run, on validation data or on a few images: not for publishing."
    return paragraph(text)


def table(title: str, rows: Sequence[Mapping[str, str]], method: str) -> str:
    """The columns are the rows' keys. A figure that a row lacks is left blank."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[row.get(column, "") for column in columns] for row in rows]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"## {title}\n\n{body}\n{paragraph(method)}"


def paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False) + "\n"


def mean(values: Array, digits: int = 2) -> str:
    """Formats the mean of the values that are not NaN, or gives a blank if there are none."""
    known = values[~np.isnan(values)]
    return f"{known.mean():.{digits}f}" if len(known) else ""


def percent(flags: Array) -> str:
    return mean(100 * np.asarray(flags, float), 1)


def significant(value: float) -> str:
    """Formats a value with at least three significant digits, and no exponent."""
    return f"{value:,.{max(0, 2 - int(np.floor(np.log10(value))))}f}"


def times(ratio: float) -> str:
    return f"{ratio:.{1 if ratio >= 2 else 2}f}x"
