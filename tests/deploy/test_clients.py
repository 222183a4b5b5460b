"""Clients that offer to upgrade to HTTP/2, directly and through the real nginx."""

import json
import shutil
import subprocess

import pytest

from http_support import BOX_TEXT, PHOTO, answer
from support import SAMPLE_PHOTO

ALIGN = f"/align?box={BOX_TEXT}"
JAVA = """
import java.net.URI;
import java.net.http.*;
import java.nio.file.Path;

class Post {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int i = 1; i < args.length; i++) {
            var body = HttpRequest.BodyPublishers.ofFile(Path.of(args[0]));
            var request = HttpRequest.newBuilder(URI.create(args[i])).POST(body).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""


@pytest.fixture(scope="module")
def urls(replicas, gateway):
    """Each request is sent twice, to test the reuse of a connection."""
    return [f"http://127.0.0.1:{port}{ALIGN}" for port in (replicas[0].port, gateway.port)] * 2


@pytest.fixture(scope="module")
def expected(replicas):
    return answer(replicas[0].server.client.post(ALIGN, content=PHOTO))


def answers(command):
    return list(map(json.loads, subprocess.check_output(command, timeout=120).splitlines()))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl on PATH")
@pytest.mark.parametrize(
    "header", ["X-None:", "Transfer-Encoding: chunked", "Expect: 100-continue"]
)
def test_curl(urls, expected, header):
    flags = ["-s", "--noproxy", "*", "--http2", "-w", "\n", "-H", header]
    assert answers(["curl", *flags, "--data-binary", f"@{SAMPLE_PHOTO}", *urls]) == [expected] * 4


@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK on PATH")
def test_javas_http_client(urls, expected, tmp_path):
    (tmp_path / "Post.java").write_text(JAVA)
    command = ["java", "-XX:TieredStopAtLevel=1", tmp_path / "Post.java", SAMPLE_PHOTO, *urls]
    assert answers(command) == [expected] * 4
