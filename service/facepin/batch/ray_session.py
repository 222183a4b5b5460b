"""Starting Ray on this machine alone, or joining a cluster."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from facepin.errors import FacepinError

# Ray reads these when it is imported, and the processes that it starts inherit them.
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0"}
# Despite its name, this keeps Ray on loopback on every system. Otherwise Ray opens a socket
# towards a public address to learn the machine's own, and listens there.
_LOCAL_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class RayError(FacepinError):
    code = "ray-unavailable"


@contextmanager
def ray_session(address: str | None, cpus: int) -> Iterator[None]:
    """Call this before anything imports Ray."""
    os.environ.update(_ALWAYS if address else _ALWAYS | _LOCAL_ONLY)
    import ray

    # Even with the dashboard and usage reporting off, a local Ray's API server asks the metadata
    # addresses of three clouds where it is running. No option stops that, and no job needs it.
    with patch("ray._private.node.Node.start_api_server"):
        local = {"address": "local", "num_cpus": cpus, "include_dashboard": False}
        try:
            ray.init(**({"address": address} if address else local), logging_level="ERROR")
        except Exception as error:  # Ray raises plain Exception when it times out.
            raise RayError(f"could not {'reach' if address else 'start'} Ray: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()
