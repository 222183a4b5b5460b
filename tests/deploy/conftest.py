import pytest
import yaml

from facepin.model.file import write_model
from random_models import random_model
from stack import NGINX, PROMETHEUS, Gateway, Prometheus, Replica
from support import ROOT


@pytest.fixture(scope="session")
def compose():
    """The services of docker-compose.yml."""
    return yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@pytest.fixture(scope="session")
def replicas(tmp_path_factory):
    if not (NGINX and PROMETHEUS):
        pytest.skip("needs nginx and prometheus on PATH")
    model = tmp_path_factory.mktemp("models") / "random.facepin"
    write_model(random_model(), model)
    flags = ["--model", model, "--drain-delay", 0]
    with Replica(flags) as first, Replica(flags) as second:
        yield first, second


@pytest.fixture(scope="session")
def prometheus(replicas):
    with Prometheus([replica.port for replica in replicas]).running() as prometheus:
        yield prometheus


# Prometheus takes seconds to start scraping, so it starts first.
@pytest.fixture(scope="session")
def gateway(replicas, prometheus):
    with Gateway([replica.port for replica in replicas]).running() as gateway:
        yield gateway
