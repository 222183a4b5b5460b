import errno
import os
import subprocess
import sys

import pytest
from numba import config
from numba.core.caching import IndexDataCacheFile

from facepin.engine import jit
from support import SAMPLE_PHOTO


def double(value):
    return 2 * value


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))


def came_from_the_cache():
    kernel = jit.compiled("int64(int64)")(double)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


def test_a_cached_kernel_is_reused_until_the_engine_changes(monkeypatch):
    assert not came_from_the_cache()
    assert came_from_the_cache()
    monkeypatch.setattr(jit, "ENGINE_DIGEST", "another")
    assert not came_from_the_cache()


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_half_written_cache_is_compiled_again_and_mended(tmp_path, pattern, kept):
    came_from_the_cache()
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert not came_from_the_cache()
    assert came_from_the_cache()


def test_a_full_disk_only_costs_the_compilation(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert not came_from_the_cache()
    assert not came_from_the_cache()


@pytest.mark.parametrize(
    "arguments", [["-c", "from facepin import Aligner"], ["-m", "facepin", "align", SAMPLE_PHOTO]]
)
def test_a_disabled_compiler_is_named(arguments):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    lines = done.stderr.decode().splitlines()
    assert "unset NUMBA_DISABLE_JIT" in lines[-1]
    assert len(lines) == 1 or arguments[0] == "-c"
