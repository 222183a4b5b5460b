"""Shared by the tests of the HTTP service."""

import base64
import http.client
import json

from support import SAMPLE_BOX, SAMPLE_PHOTO

PHOTO = SAMPLE_PHOTO.read_bytes()
PHOTO_BASE64 = base64.b64encode(PHOTO).decode()
BOX = list(SAMPLE_BOX)
BOX_TEXT = ",".join(map(str, SAMPLE_BOX))
KEY = "a-key-for-tests"


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def problem(response, status, code):
    """The detail of a well-formed problem."""
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert (response.status_code, body["status"], body["code"]) == (status, status, code), body
    assert len(response.content) < 1000
    return body["detail"]


def begin_post(server, path, length, sent=b"", content_type="image/jpeg"):
    """A connection on which the headers, and perhaps some of the body, have been sent."""
    connection = server.connect()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: test\r\nX-API-Key: {KEY}\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n"
    )
    connection.sendall(head.encode() + sent)
    return connection


def read_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read())


def after_warm_up(patch):
    """Wrap a patch for `running_server`, so that it affects requests but not the start-up."""
    return f"""
import facepin.http.server as server
load = server.load_pipeline
server.load_pipeline = lambda *given: (load(*given), exec({patch!r}, {{}}))[0]
"""
