import signal
from contextlib import contextmanager

import pytest


@contextmanager
def room_for(size):
    """Writes past `size` bytes fail, as they do on a full disk."""
    resource = pytest.importorskip("resource", reason="Windows has no limit on file sizes to set")
    resource = pytest.importorskip("resource", reason="Windows cannot limit a file's size")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
