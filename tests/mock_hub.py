"""A mock of the Hugging Face hub on loopback."""

import base64
import hashlib
import json
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api

REPO = "someone/repository"
_look_up = socket.getaddrinfo


def _only_loopback(host, *given, **named):
    if host != "127.0.0.1":
        pytest.fail(f"A request for {host} went past the mock.")
    return _look_up(host, *given, **named)


@contextmanager
def mock_hub(monkeypatch, tmp_path):
    """One repository, as much of it as huggingface_hub asks for.

    A request whose path has a key of `faults` in it fails: with that status, with a page of "html", or by a "drop".
    """
    state = SimpleNamespace(private=None, commits={}, sent=b"", faults={})

    def answer(method, path, body):
        parts = path.strip("/").split("/")
        if path == "/api/repos/create":
            given = json.loads(body)
            state.private = (
                given.get("visibility") == "private" or bool(given.get("private"))
                if state.private is None
                else state.private
            )
            return {"url": f"{constants.ENDPOINT}/{REPO}"}
        if path == "/api/validate-yaml":
            return {}
        if "preupload" in parts:
            return {
                "files": [
                    {"path": one["path"], "uploadMode": "regular", "shouldIgnore": False}
                    for one in json.loads(body)["files"]
                ]
            }
        if "commit" in parts:
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            state.commits[sha := hashlib.sha1(body).hexdigest()] = {
                one["path"]: base64.b64decode(one["content"]) for one in files
            }
            return {"commitOid": sha, "commitUrl": f"{constants.ENDPOINT}/{REPO}/commit/{sha}"}
        if REPO not in path:
            return None
        parts = parts[parts[0] == "datasets" :]
        revision = parts[3] if "resolve" in parts else parts[5] if parts[5:] else "main"
        sha = next(reversed(state.commits), "") if revision == "main" else revision
        files = state.commits.get(sha, {})
        if "resolve" in parts:
            return (sha, files[name]) if (name := "/".join(parts[4:])) in files else None
        if "tree" in parts:
            return [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
        return {"id": REPO, "sha": sha, "private": state.private, "siblings": [{"rfilename": name} for name in files]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.sent += self.path.encode() + body
            path = unquote(urlsplit(self.path).path)
            fault = next((fault for part, fault in state.faults.items() if part in path), None)
            if fault == "drop":
                return
            found = ("", b"<html>") if fault else answer(self.command, path, body)
            sha, data = found if isinstance(found, tuple) else ("", json.dumps(found or {}).encode())
            self.send_response(fault if isinstance(fault, int) else 404 if found is None else 200)
            if found is None and REPO in path:
                self.send_header("X-Error-Code", "EntryNotFound")
            for name, value in {
                "X-Repo-Commit": sha,
                "ETag": hashlib.sha1(data).hexdigest(),
                "Content-Length": len(data),
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data * (self.command != "HEAD"))

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}"}
        settings |= {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_XET": True}
        settings |= {"HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", url)  # the client behind the functions, made on import
        monkeypatch.setattr(socket, "getaddrinfo", _only_loopback)
        monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's tries
        yield state
        server.shutdown()
