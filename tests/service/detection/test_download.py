import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from facepin.detection import Detector
from facepin.detection.yunet import REVISION
from facepin.errors import ModelError
from facepin.model.card import TermsError
from sample_face import PHOTO, YUNET
from support import needs_shared


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Where a local stand-in for the hub looks for the file."""
    path = tmp_path / "hub/opencv/face_detection_yunet/resolve" / REVISION / YUNET.name
    path.parent.mkdir(parents=True)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "hub")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield path
        server.shutdown()


@needs_shared
def test_it_is_downloaded_once(published):
    published.write_bytes(YUNET.read_bytes())
    Detector("yunet")
    published.unlink()
    assert len(Detector("yunet").detect(PHOTO)) == 1


@needs_shared
def test_a_damaged_cache_is_replaced(published, tmp_path):
    published.write_bytes(YUNET.read_bytes())
    cached = tmp_path / "cache/facepin" / YUNET.name
    cached.parent.mkdir(parents=True)
    cached.write_bytes(YUNET.read_bytes()[:1000])
    Detector("yunet")
    assert cached.read_bytes() == YUNET.read_bytes()


@needs_shared
def test_an_unusable_cache_names_the_remedy(published, tmp_path):
    published.write_bytes(YUNET.read_bytes())
    (tmp_path / "cache").touch()
    with pytest.raises(ModelError, match="XDG_CACHE_HOME"):
        Detector("yunet")


def test_a_wrong_file_is_refused_and_not_kept(published, tmp_path):
    published.write_bytes(b"<html>Sign in to use this network</html>")
    with pytest.raises(ModelError, match="SHA-256"):
        Detector("yunet")
    assert not (tmp_path / "cache").exists()


def test_the_download_is_of_one_fixed_revision(published):
    with pytest.raises(ModelError) as refusal:
        Detector("yunet")
    assert re.search("/resolve/[0-9a-f]{40}/", str(refusal.value))


def test_a_refused_download_says_what_to_do(published):
    with pytest.raises(ModelError, match=r"404.*give its path"):
        Detector("yunet")


def test_commercial_only_refuses_yunet_before_any_download(published, monkeypatch):
    monkeypatch.setenv("FACEPIN_COMMERCIAL_ONLY", "true")
    assert Detector().card.commercial_use
    for source in ["yunet", *([YUNET] if YUNET.exists() else [])]:
        with pytest.raises(TermsError, match="rule out commercial use"):
            Detector(source)
