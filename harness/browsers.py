"""Headless Chromium with a webcam, and the browser example set up as its README says."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from facepin_trainer.export import export
from support import ROOT, SAMPLE_PHOTO

_NEXT_ANSWERS = """count => {
    const answers = [];
    window.answers = new Promise(resolve => document.getElementById("view").addEventListener(
        "faces", event => answers.push(event.detail) === count && resolve([...answers])));
    window.answers = Promise.race([window.answers, new Promise((_, reject) => setTimeout(
        () => reject(new Error(document.getElementById("status").textContent)), 60000))]);
}"""


@contextmanager
def chromium(folder):
    """Launches a browser whose fake webcam shows the sample photo's face at 640 x 480."""
    from playwright.sync_api import sync_playwright

    film = folder / "film.mjpeg"
    with Image.open(SAMPLE_PHOTO) as photo:
        photo.crop((64, 0, 384, 240)).resize((640, 480)).save(film, "JPEG")
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={film}",
    ]
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def served_example(folder, detector, aligner):
    """Copies the example to `folder`, adds the models and npm packages, and yields its URL."""
    ignored = shutil.ignore_patterns("node_modules")
    shutil.copytree(ROOT / "examples/browser", folder, ignore=ignored, dirs_exist_ok=True)
    for name, source in {"detector": detector, "landmarks": aligner}.items():
        (folder / f"{name}.onnx").write_bytes(export(source).SerializeToString())
    flags = "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline", "--loglevel=error"
    subprocess.run(["npm", "install", *flags], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def answers(page, action, count=1):
    """Calls `action`, and returns the next `count` results that the example's page shows."""
    page.locator("#photo:enabled").wait_for()
    page.evaluate(_NEXT_ANSWERS, count)
    action()
    return page.evaluate("window.answers")
