"""The service's settings. Each is a `facepin serve` flag and a FACEPIN_* environment variable."""

import math
import os
import re
import sys
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from facepin.errors import OptionError
from facepin.threads import usable_cpus

PREFIX = "FACEPIN_"
# Only Linux balances connections among processes that listen on the same port (SO_REUSEPORT).
_MAX_PROCESSES = 256 if sys.platform == "linux" else 1


def _split_commas(value: str | list[str]) -> list[str]:
    items = value if isinstance(value, str) else ",".join(value)
    return [item.strip() for item in items.split(",") if item.strip()]


def _as_prefix(path: str) -> str:
    return f"/{path.strip('/')}".rstrip("/")


Names = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]
Secrets = Annotated[list[SecretStr], NoDecode, BeforeValidator(_split_commas)]
Prefix = Annotated[str, Field(pattern=r"^[A-Za-z0-9/._~-]*$"), AfterValidator(_as_prefix)]


def _setting(default: object, description: str, **bounds: Any) -> Any:
    return Field(default=default, description=description, **bounds)


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = _setting("127.0.0.1", "address to listen on")
    port: int = _setting(8000, "port to listen on; 0 takes a free one", ge=0, le=65535)
    model: Names = _setting(
        [], "bundled name or path of a model; the first is the default; none loads all bundled"
    )
    commercial_only: bool = _setting(
        False, "serve only models and detectors whose terms allow commercial use"
    )
    detector: str | None = _setting(
        None, "by default the bundled one; none, yunet (downloaded once) or a file"
    )

    max_body_bytes: ByteSize = _setting("100MiB", "size of a request or a video frame", gt=0)
    max_pixels: int = _setting(120_000_000, "pixels in an image, or in a request's crops", gt=0)
    max_scans: int = _setting(100, "scans in a progressive JPEG", gt=0)
    max_boxes: int = _setting(5000, "faces in a request", gt=0)
    max_work_seconds: float = _setting(
        10, "CPU time of one request, and of the large ones that wait for each core", gt=0
    )
    max_work_bytes: ByteSize = _setting("3GiB", "estimated memory for the work on an image", gt=0)
    max_batch: int = _setting(256, "images in a batch", gt=0)
    max_streams: int = _setting(100, "open video streams", gt=0)
    max_json_depth: int = _setting(16, "levels of nesting in JSON", gt=0, le=200)
    max_json_values: int = _setting(1_500_000, "values in JSON", gt=0)
    read_timeout: float = _setting(
        60, "seconds that a client has to send a request, or may pause in reading", gt=0
    )

    processes: int = Field(
        default_factory=lambda: min(usable_cpus(), 4, _MAX_PROCESSES),
        gt=0,
        le=_MAX_PROCESSES,
        description="processes that serve; by default one for each usable core, at most 4",
    )
    threads: int = Field(
        default_factory=usable_cpus,
        gt=0,
        description="a process's threads for each size of job; by default one for each usable core",
    )
    max_queue: int = _setting(256, "requests waiting or running, in each lane", gt=0)
    max_queue_bytes: ByteSize = _setting(
        "1GiB", "the uploads and decoded pixels of queued requests", gt=0
    )

    root_path: Prefix = _setting("", "path prefix that a gateway removes, such as /faces")
    forwarded_allow_ips: Names = _setting([], "gateways whose X-Forwarded-For to trust, or *")
    api_keys: Secrets = _setting([], "keys, one of which clients must send")
    cors_origins: Names = _setting([], "origins whose pages may call the service, or *")
    keep_alive: int = _setting(75, "seconds that an idle connection stays open", gt=0)
    drain_delay: int = _setting(2, "seconds of serving, not ready, after SIGTERM", ge=0)
    drain_timeout: int = _setting(20, "seconds after that for requests to finish", gt=0)
    stuck_timeout: float = _setting(
        20, "seconds without a heartbeat from a process, after which the service stops", ge=1
    )
    access_log: bool = _setting(True, "log a line for each request")

    def per_process(self, limit: int) -> int:
        """Return one process's share of a limit that applies to the whole service."""
        return math.ceil(limit / self.processes)


def load_settings(flags: Mapping[str, Any]) -> ServiceSettings:
    """Read the settings from command-line flags and, where there is none, from the environment."""
    try:
        settings = ServiceSettings(**flags)
    except ValidationError as invalid:
        error = invalid.errors(include_url=False, include_input=False)[0]
        name = str(error["loc"][0])
        raise OptionError(f"{flag_name(name)} ({PREFIX}{name.upper()}): {error['msg']}") from None
    if not settings.api_keys:
        _reject_misconfigured_keys(flags)
    return settings


def unknown_variables() -> list[str]:
    """Return the FACEPIN_* environment variables that match no setting."""
    known = {PREFIX + name.upper() for name in ServiceSettings.model_fields}
    return [n for n in os.environ if n.upper().startswith(PREFIX) and n.upper() not in known]


def _reject_misconfigured_keys(flags: Mapping[str, Any]) -> None:
    """Raise if the keys are empty or their variable is misspelt, which would disable the check."""
    keys = f"{PREFIX}API_KEYS"
    if "api_keys" in flags or keys in map(str.upper, os.environ):
        raise OptionError(
            f"--api-keys ({keys}) is set but holds no key: give one, or unset it to serve everyone"
        )
    for name in unknown_variables():
        suffix = name.upper().removeprefix(PREFIX)
        if re.search("KEY|TOKEN", suffix) or get_close_matches(suffix, ["API_KEYS"], cutoff=0.7):
            raise OptionError(
                f"{name} is not a setting: keys go in {keys}. Rename it, or unset it to serve "
                "everyone"
            )


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")
