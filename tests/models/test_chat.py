"""The LLM judge and extractor, against a server on this machine."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from anchorprobe.models import chat
from anchorprobe.errors import AnchorprobeError
from anchorprobe.config.options import Endpoint
from anchorprobe.spans.extractor import answer_spans, question_spans
from anchorprobe.study.study import parse_study

KEY = "sk-made-up-0123456789"


@pytest.fixture
def server(monkeypatch):
    """`reply` turns a user's message into text. `failures` are (status, headers, body), sent first."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            mock.seen.append((self.path, self.headers["Authorization"], body))
            if mock.failures:
                status, headers, text = mock.failures.pop(0)
            else:
                content = mock.reply(body["messages"][-1]["content"])
                status, headers, text = 200, {}, json.dumps({"choices": [{"message": {"content": content}}]})
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.seen, mock.failures, mock.reply = [], [], str.upper
        mock.options = {"url": f"http://127.0.0.1:{mock.server_port}/v1/", "model": "mock"}
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture
def client(server, tmp_path):
    return chat.Chat(Endpoint(**server.options, parallel=1), tmp_path)


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (waited := []).append)
    return waited


def test_each_message_is_sent_once_ever(server, client, tmp_path):
    assert client.ask("Shout.", ["a", "b", "a"]) == ["A", "B", "A"]
    assert chat.Chat(Endpoint(**server.options), tmp_path).ask("Shout.", ["b", "c"]) == ["B", "C"]
    assert [(path, key) for path, key, _ in server.seen] == [("/v1/chat/completions", f"Bearer {KEY}")] * 3
    chat.Chat(Endpoint(**server.options | {"model": "other"}), tmp_path).ask("Shout.", ["a"])
    assert len(server.seen) == 4


def test_a_429_is_waited_out(server, client, waits):
    server.failures = [(429, {"Retry-After": "7"}, ""), (503, {}, ""), (429, {}, "")]
    assert client.ask("", ["a"]) == ["A"]
    assert waits[0] == 7 and len(waits) == 3 and 0 < waits[1] < waits[2]


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((401, {}, f"Bad key {KEY[:12]}"), "refused the key .* Set OPENAI_API_KEY"),
        ((400, {}, f"No such model for {KEY}"), r"HTTP 400.*No such model for \[key\]"),
        ((429, {}, "slow down"), "HTTP 429.*Lower `parallel`"),
        ((307, {"Location": "/elsewhere"}, ""), "HTTP 307"),
        ((200, {}, "<html>"), "did not answer with a chat completion"),
    ],
)
def test_failures_name_their_cause_and_keep_earlier_replies(server, client, waits, failure, message):
    client.ask("", ["a"])
    server.failures = [failure] * 20
    with pytest.raises(AnchorprobeError, match=message) as error:
        client.ask("", ["a", "b"])
    assert KEY[:12] not in str(error.value) and client.ask("", ["a"]) == ["A"]
    assert {path for path, _, _ in server.seen} == {"/v1/chat/completions"}


def test_a_key_is_refused_in_the_study_file_without_being_repeated(server, monkeypatch):
    for judge in [{"url": f"http://me:{KEY}@localhost/v1"}, {"key_variable": KEY}]:
        study = {
            "models": {"m": {"id": "a/b"}},
            "datasets": {"cities": {}},
            "labels": {"judge": server.options | judge},
        }
        with pytest.raises(AnchorprobeError, match="environment") as error:
            parse_study(study)
        assert KEY not in str(error.value)
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    with pytest.raises(AnchorprobeError, match="characters that no key has"):
        chat.Chat(Endpoint(**server.options), None)


def test_the_extractor_may_only_quote(server, client, caplog):
    replies = iter(['```json\n{"answer": 1984}\n```', '{"answer": "Orwell"}', "no idea", '{"subject": "peru"}', "{}"])
    server.reply = lambda _: next(replies)
    pairs = [("When?", "It was in 1984."), ("Who?", "By Huxley."), ("Why?", "Just so"), ("How?", "")]
    assert answer_spans(client, pairs) == [(10, 14), (0, 9), (0, 7), (0, 0)]
    found, missed = question_spans(client, ["Capital of Peru?", "Why?"])
    assert (found.subject, found.source, missed) == ([(11, 15)], "llm", None)
    assert "from 2 of 3 responses" in caplog.text and "from 1 of 2 questions" in caplog.text


def test_a_study_with_a_judge_and_an_extractor(project, server):
    def reply(message):
        if not message.startswith("{"):
            return json.dumps({"subject": message.split()[5], "property": "colour"})
        asked = json.loads(message)
        if "accepted" not in asked:
            return json.dumps({"answer": asked["response"].split()[0]})
        return {"b": "Correct.", "k": "<think>hm</think> CORRECT", "l": "Perhaps"}.get(
            asked["question"].split()[-1][0], "**Incorrect**"
        )

    server.reply = reply
    project.config["labels"] = {"judge": server.options}
    project.config["spans"] = {"question": "llm", "answer": "llm", "extractor": server.options}
    project.run()
    samples = pd.read_parquet(project.results / "runs/one/mine/samples.parquet").query("response != ''")
    cue = samples.question.str.split().str[-1].str[0]
    assert list(samples.correct) == list(cue.isin(["b", "k"])) != list(samples.matched_alias)
    assert list(samples.excluded == "judge_unclear") == list(cue == "l")
    assert list(samples.exact_answer) == list(samples.response.str.split().str[0]) and set(samples.span_source) == {
        "llm"
    }
    shown_gold = [body for _, _, body in server.seen if "accepted" in body["messages"][1]["content"]]
    assert len(shown_gold) == len(samples) and all("You grade" in body["messages"][0]["content"] for body in shown_gold)

    asked = len(server.seen)
    project.run("--forcerun", "exact_tokens", "--until", "label")
    assert len(server.seen) == asked and KEY not in project.output
    assert not any(KEY.encode() in path.read_bytes() for path in project.folder.rglob("*") if path.is_file())
