"""The CPU that numba compiles for, and the levels of CPU that kernels are compiled ahead for."""

import platform

from numba.core import codegen, config

_V2 = {"+cx16", "+popcnt", "+sahf", "+sse4.2", "+ssse3"}
_V3 = _V2 | {"+avx2", "+bmi", "+bmi2", "+f16c", "+fma", "+lzcnt", "+movbe"}
_V4 = _V3 | {"+avx512bw", "+avx512cd", "+avx512dq", "+avx512f", "+avx512vl"}
LEVELS: dict[str, set[str]] = (
    {"cascadelake": _V4 | {"+avx512vnni"}, "x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64-v2": _V2}
    if platform.machine().lower() in ("x86_64", "amd64")
    else {"generic": set()}
)
"""LLVM's name for each level, from the highest down, with the features that it needs."""

_NAMED = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
FEATURES = {*_NAMED.split(","), *LEVELS.get(config.CPU_NAME, ())}
"""This CPU's features, unless NUMBA_CPU_NAME and NUMBA_CPU_FEATURES name another CPU."""


def usable_level() -> str | None:
    """Returns the highest level whose kernels this process can run, if there is one."""
    # These features decide how a network's weights are packed, so the level must have them too.
    packing = FEATURES & {"+avx2", "+avx512bw"}
    return next((name for name, needs in LEVELS.items() if packing <= needs <= FEATURES), None)
