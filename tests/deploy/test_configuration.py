"""The files that must agree with the service and with each other."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from facepin.errors import OptionError
from facepin.http.auth import GUARDED_PATHS
from facepin.http.settings import PREFIX, ServiceSettings, load_settings
from stack import DEPLOY
from support import ROOT


def settings_of(variables):
    """Fails on a variable that is not a setting, or has a bad value."""
    values = {name.removeprefix(PREFIX).lower(): value for name, value in variables.items()}
    return ServiceSettings(**{name: value for name, value in values.items() if value})


def by_default(text):
    return re.sub(r"\$\{\w+:-(.*?)\}", r"\1", text)


def compose_variables(service):
    """What a container gets from an empty shell. A name without a value is then left unset."""
    return {name: by_default(v) for name, v in service["environment"].items() if v is not None}


def test_compose_starts_without_keys_and_kubernetes_does_not(compose, monkeypatch):
    for name, value in compose_variables(compose["facepin"]).items():
        monkeypatch.setenv(name, value)
    assert load_settings({}).api_keys == []
    deployment = yaml.safe_load((DEPLOY / "kubernetes/deployment.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    [from_secret] = [each["name"] for each in container["env"] if "valueFrom" in each]
    monkeypatch.setenv(from_secret, "")
    with pytest.raises(OptionError, match="holds no key"):
        load_settings({})


def test_the_route_leads_to_the_service_and_only_to_what_keys_guard():
    def manifest(name):
        return yaml.safe_load((DEPLOY / "kubernetes" / name).read_text())

    kinds = {manifest(name)["kind"] for name in manifest("kustomization.yaml")["resources"]}
    assert "HTTPRoute" in kinds and "Ingress" not in kinds
    service, rules = manifest("service.yaml"), manifest("route.yaml")["spec"]["rules"]
    ports = {port["port"]: port for port in service["spec"]["ports"]}
    for rule in rules:
        [backend], [match, *_] = rule["backendRefs"], rule["matches"]
        port, is_stream = ports[backend["port"]], match["path"]["value"] == "/align/stream"
        assert (backend["name"], port["targetPort"]) == (service["metadata"]["name"], "http")
        # A gateway that lacks WebSockets rejects a port that asks for them.
        assert port.get("appProtocol") == ("kubernetes.io/ws" if is_stream else None)
    paths = [match["path"]["value"] for rule in rules for match in rule["matches"]]
    assert set(GUARDED_PATHS) <= set(paths)
    assert all(path.startswith(GUARDED_PATHS) for path in paths)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git clone")
def test_a_clone_with_windows_line_endings_keeps_the_scripts_and_models_whole(tmp_path):
    names = ["deploy/image/trim", ".ci/run", "service/facepin/models/face68-lbf.facepin"]
    git = ["git", "-C", ROOT, "-c", "core.autocrlf=true", "-c", f"safe.directory={ROOT}"]
    subprocess.run([*git, "checkout-index", f"--prefix={tmp_path}/", *names], check=True)
    assert [(tmp_path / name).read_bytes() for name in names] == [
        subprocess.check_output([*git, "cat-file", "blob", f":{name}"]) for name in names
    ]


@pytest.mark.skipif(os.name == "nt", reason="stands in for Windows, with a shell script")
def test_on_windows_the_runner_keeps_paths_with_spaces_whole(tmp_path):
    python = tmp_path / "My Projects" / "python"
    python.parent.mkdir()
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"; exit 3')
    python.chmod(0o755)
    code = (
        "import os, run; del os.execv; run.WINDOWS = True; "
        f"run.install = lambda extras: {str(python)!r}; exit(run.main())"
    )
    command = [sys.executable, "-B", "-c", code, "serve", "--model", "My Models/wings.facepin"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.splitlines()[-1]) == (3, "My Models/wings.facepin")


@pytest.mark.parametrize(
    ("lock", "extras"), [("service.lock", ["heic"]), ("trainer.lock", ["heic", "trainer"])]
)
def test_the_locks_satisfy_the_projects_dependencies(lock, extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + [
        line for extra in extras for line in project["optional-dependencies"][extra]
    ]
    pins = dict(re.findall(r"^(\S+)==(\S+)", (DEPLOY / "image" / lock).read_text(), re.MULTILINE))
    for need in map(Requirement, wanted):
        pin = pins.get(canonicalize_name(need.name))
        assert pin and pin in need.specifier, f"{need}: run deploy/image/lock.sh"


@pytest.mark.parametrize(("commercial_only", "removed"), [("true", True), ("false", False)])
def test_the_commercial_image_leaves_out_the_gpl_heic_library(commercial_only, removed):
    [step] = re.findall(r"^RUN (.*pillow-heif.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    script = f'pip() {{ echo "$@"; }}; COMMERCIAL_ONLY={commercial_only}; {step}'
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)
    assert ("uninstall --yes pillow-heif" in done.stdout) == removed


def test_compose_publishes_only_on_loopback_and_no_replica(compose):
    ports = [port for service in compose.values() for port in service.get("ports", [])]
    assert [by_default(port).split(":")[0] for port in ports] == ["127.0.0.1"] * 3
    assert "ports" not in compose["facepin"]


def test_compose_mounts_what_exists(compose):
    mounts = [mount for service in compose.values() for mount in service.get("volumes", [])]
    sources = [ROOT / mount.split(":")[0] for mount in mounts if mount.startswith(".")]
    assert sources
    assert all(source.exists() for source in sources)


def test_compose_waits_for_the_drain(compose):
    replica = compose["facepin"]
    settings = settings_of(compose_variables(replica))
    grace = int(replica["stop_grace_period"].removesuffix("s"))
    assert settings.drain_delay + settings.drain_timeout < grace


def test_kubernetes_waits_for_the_drain():
    deployment = yaml.safe_load((DEPLOY / "kubernetes/deployment.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    settings = settings_of(
        {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
    )
    assert settings.drain_delay + settings.drain_timeout < pod["terminationGracePeriodSeconds"]


def test_the_shipped_limits_leave_a_quarter_of_the_memory_free(compose):
    deployment = yaml.safe_load((DEPLOY / "kubernetes/deployment.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    in_pod = {each["name"]: each.get("value") for each in container["env"]}
    idle = 300 * 2**20
    for settings in map(settings_of, (in_pod, compose_variables(compose["facepin"]))):
        assert idle + settings.max_work_bytes + 2 * settings.max_queue_bytes < 1.5 * 2**30
        assert settings.max_work_seconds <= settings.drain_timeout / 2


def test_the_gateways_limits_match_the_services():
    def number(pattern):
        return int(re.search(pattern, (DEPLOY / "gateway/nginx.conf").read_text(), re.DOTALL)[1])

    settings = ServiceSettings()
    assert number(r"client_max_body_size (\d+)m") * 2**20 == settings.max_body_bytes
    assert number(r"client_body_timeout (\d+)s") == settings.read_timeout
    assert number(r"proxy_read_timeout (\d+)s") > settings.read_timeout
    assert number(r"upstream pooled .*? keepalive_timeout (\d+)s") < settings.keep_alive


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose on PATH")
def test_compose_accepts_the_file():
    subprocess.run(["docker-compose", "config", "--quiet"], cwd=ROOT, check=True)
