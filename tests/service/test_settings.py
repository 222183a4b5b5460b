import pytest

from facepin.errors import OptionError
from facepin.http.settings import ServiceSettings, flag_name, load_settings
from support import ROOT


def test_defaults_are_private_and_closed():
    settings = load_settings({})
    assert (settings.host, settings.cors_origins, settings.detector) == ("127.0.0.1", [], None)


def test_flags_win_over_variables(monkeypatch):
    monkeypatch.setenv("FACEPIN_PORT", "1")
    monkeypatch.setenv("FACEPIN_MODEL", "one, two.facepin")
    monkeypatch.setenv("FACEPIN_MAX_BODY_BYTES", "2MB")
    monkeypatch.setenv("FACEPIN_DETECTOR", "")
    settings = load_settings({"port": "2", "root_path": "faces/", "api_keys": ["a,b", "secret"]})
    assert (settings.port, settings.model) == (2, ["one", "two.facepin"])
    assert (settings.max_body_bytes, settings.detector) == (2_000_000, None)
    assert (settings.root_path, len(settings.api_keys)) == ("/faces", 3)
    assert "secret" not in repr(settings)


def test_a_bad_value_names_its_flag_and_variable(monkeypatch):
    monkeypatch.setenv("FACEPIN_MAX_BOXES", "many")
    with pytest.raises(OptionError, match=r"--max-boxes \(FACEPIN_MAX_BOXES\)"):
        load_settings({})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("FACEPIN_API_KEYS", blank) for blank in ("", " ", " , ", "\n")),
        *((f"FACEPIN_{name}", "secret") for name in ("API_KEY", "APIKEYS", "API_KYES", "TOKEN")),
    ],
)
def test_keys_that_were_meant_to_be_set_stop_start_up(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(OptionError, match=name) as refusal:
        load_settings({})
    assert "secret" not in str(refusal.value)
    assert len(load_settings({"api_keys": ["a-key"]}).api_keys) == 1


def test_a_blank_flag_for_keys_stops_start_up():
    with pytest.raises(OptionError, match="holds no key"):
        load_settings({"api_keys": [""]})


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert [
        name for name in ServiceSettings.model_fields if f"`{flag_name(name)}`" not in page
    ] == []
