"""Uploading a detector and loading it by its id, against a mock of the hub on loopback."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pandas as pd
import pytest
from huggingface_hub import constants
from studies import Project, tiny_study
from tiny import made_up_questions, write_jsonl

from anchorprobe import AnchorprobeError, Detector, cli

REPO, PROMPT = "someone/detector", {"system": "secret lodan", "examples": [{"question": "secret?", "answer": "rifer"}]}
QUESTIONS = [row["question"] for row in made_up_questions(4)]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """One repository, as much of it as huggingface_hub asks for."""
    state = SimpleNamespace(private=None, commits={}, sent=b"")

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
        revision = parts[3] if "resolve" in parts else parts[5] if parts[5:] else "main"
        sha = next(reversed(state.commits), "") if revision == "main" else revision
        files = state.commits.get(sha, {})
        if "resolve" in parts:
            return sha, files["/".join(parts[4:])]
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
            found = answer(self.command, unquote(urlsplit(self.path).path), body)
            sha, data = found if isinstance(found, tuple) else ("", json.dumps(found or {}).encode())
            self.send_response(404 if found is None else 200)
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
        yield state
        server.shutdown()


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("secret")
    project = Project(folder, tiny_study(folder, samples=120), warm)
    project.config["datasets"] = {"secret-set": {"path": write_jsonl(folder / "secret.jsonl", made_up_questions(120))}}
    project.config["prompt"] |= PROMPT
    project.config["detectors"] = {"seeds": 1, "pr": False, "p_true": False, "attention": False}
    project.run("my results/detectors/one/secret-set/card.md")
    return project


@pytest.fixture
def detector(study):
    return Detector.load(study.results / "detectors/one/secret-set")


def test_an_upload_is_private_has_its_card_and_none_of_the_users_text(study, detector, hub):
    commit, model = detector.push_to_hub(REPO, token="hf_test"), study.config["models"]["one"]["id"]
    files = hub.commits[commit]
    assert hub.private and files["card.md"] in files["README.md"] and b"AUROC" in files["card.md"]
    uploaded = b"".join([hub.sent, *files.values()])
    assert not any(text in uploaded for text in (b"secret", b"lodan", b"colour", str(study.folder.parent).encode()))
    assert json.loads(files["detector.json"])["empty_prompt_ids"] == []
    for given, cause in [
        ({}, "without its prompt"),
        ({"prompt": {"system": "badan"}}, "the prompt that it was trained"),
    ]:
        with pytest.raises(AnchorprobeError, match=cause):
            Detector.load(REPO, model, **given)
    pd.testing.assert_frame_equal(Detector.load(REPO, model, prompt=PROMPT).score(QUESTIONS), detector.score(QUESTIONS))


def test_a_revision_pins_the_detector(study, detector, hub, tmp_path):
    first, model = detector.push_to_hub(REPO, include_prompt=True, token="hf_test"), study.config["models"]["one"]["id"]
    assert detector.push_to_hub(REPO, token="hf_test") != first
    source = write_jsonl(tmp_path / "q.jsonl", [{"question": one} for one in QUESTIONS])
    cli.main(["score", REPO, source, "--revision", first, "--model", model, "-o", str(tmp_path / "out.csv")])
    assert list(pd.read_csv(tmp_path / "out.csv").p_hallucination) == pytest.approx(
        list(detector.score(QUESTIONS).p_hallucination), nan_ok=True
    )
    with pytest.raises(AnchorprobeError, match="Cannot get someone/else"):
        Detector.load("someone/else")


def test_nothing_goes_into_a_public_repository_unless_that_is_asked_for(detector, hub):
    hub.private = False
    with pytest.raises(AnchorprobeError, match="is public"):
        detector.push_to_hub(REPO, token="hf_test")
    assert not hub.commits and detector.push_to_hub(REPO, private=False, token="hf_test") in hub.commits
