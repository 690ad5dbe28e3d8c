"""The LLM judge and extractor, against a server on this machine."""

import errno
import fcntl
import itertools
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from anchorprobe.config.endpoint import Endpoint
from anchorprobe.config.options import LabelOptions
from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.judge import judge
from anchorprobe.labels.samples import label_samples
from anchorprobe.models import chat
from anchorprobe.models.keys import key_for
from anchorprobe.runtime import storage
from anchorprobe.spans.extractor import answer_spans, question_spans
from anchorprobe.steps.samples import FindExactTokens, Label
from anchorprobe.study.reading import parse_study

KEY = "sk-made-up-0123456789"


def completion(content, **choice):
    return 200, {}, json.dumps({"choices": [{"message": {"content": content}, **choice}]})


NO_REPLY = {
    "400": ((400, {}, "too long"), "HTTP 400: 'too long'"),
    "413": ((413, {}, ""), "HTTP 413"),
    "422": ((422, {}, ""), "HTTP 422"),
    "moderated": ((403, {}, "Flagged by moderation"), "content filter"),
    "filtered": (completion("CORRECT", finish_reason="content_filter"), "content filter"),
    "null": (completion(None), "empty reply.*max_tokens"),
    "only thought": (completion("<think>hm</think> "), "empty reply"),
    "open thought": (completion('<think>Correct, if {"answer": "Lima"} is', finish_reason="stop"), "empty reply"),
    "cut off": (completion("Correct, unless the response", finish_reason="length"), "cut off.*max_tokens: 16384"),
    "thought in parts": (completion([{"type": "thinking", "thinking": "Correct"}]), "empty reply"),
}


@pytest.fixture
def server(monkeypatch):
    """`reply` turns a user's message into text or a failure: (status, headers, body).

    `failures` are sent first, and None among them drops the connection. A body is held back until `ready` is set.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            mock.seen.append((self.path, self.headers["Authorization"], body))
            content = mock.failures.pop(0) if mock.failures else mock.reply(body["messages"][-1]["content"])
            if content is None:
                return
            status, headers, text = content if isinstance(content, tuple) else completion(content)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            mock.ready.wait(5)
            with suppress(ConnectionError):  # the client has given up
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.seen, mock.failures, mock.reply = [], [], str.upper
        mock.ready = threading.Event()
        mock.ready.set()
        mock.options = {"url": f"http://127.0.0.1:{mock.server_port}/v1/", "model": "mock"}
        monkeypatch.setenv("ANCHORPROBE_KEYS", f"OPENAI_API_KEY={mock.options['url']}")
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


@pytest.mark.parametrize("status", [500, 507, 520, 524, 529])
def test_a_5xx_is_retried(server, client, waits, status):
    server.failures = [(status, {}, "")] * 2
    assert client.ask("", ["a"]) == ["A"] and len(server.seen) == 3


ASK = """
import json, sys
from pathlib import Path
from anchorprobe.models.chat import Chat
from anchorprobe.config.endpoint import Endpoint
client = Chat(Endpoint(**json.loads(sys.argv[1])), Path(sys.argv[2]))
print(flush=True)
sys.stdin.readline()
print(json.dumps(client.ask("", [str(number) for number in range(300)])))
"""


def test_three_processes_end_with_the_same_replies(server, client, tmp_path):
    serial = itertools.count()
    server.reply = lambda message: f"{message} {next(serial)}"
    server.socket.listen(64)
    command = [sys.executable, "-c", ASK, json.dumps(server.options), tmp_path]
    jobs = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:
        os.write(job.stdin.fileno(), b"\n")
    outputs = [job.communicate()[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 0]
    messages = [str(number) for number in range(300)]
    kept = client.ask("", messages)
    assert list(map(json.loads, outputs)) == [kept] * 3 and [reply.split()[0] for reply in kept] == messages
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 300


def unsupported(*_):
    raise OSError(errno.ENOLCK, "not on this file system")


@pytest.mark.parametrize("plain_file_system", [False, True])
def test_the_first_reply_to_be_cached_stands(server, client, monkeypatch, plain_file_system):
    def overtaken(message):
        server.reply = lambda _: "first"
        client.ask("", [message])
        return "second"

    if plain_file_system:
        monkeypatch.setattr(os, "link", unsupported)
        monkeypatch.setattr(fcntl, "flock", unsupported)
    server.reply = overtaken
    assert client.ask("", ["a"]) == client.ask("", ["a"]) == ["first"] and len(server.seen) == 2


def test_request_fields_are_set_and_dropped(server, client, tmp_path):
    client.ask("", ["a"])
    options = server.options | {"request": {"temperature": None, "max_completion_tokens": 2000, "extra": {"on": False}}}
    given = {"labels": {"judge": options}, "spans": {"answer": "llm", "extractor": options}}
    study = parse_study({"models": {"m": {"id": "a/b"}}, "datasets": {"cities": {}}, **given})
    label, spans = (step(**step.of(study, Wildcards("m", "cities")).settings) for step in (Label, FindExactTokens))
    chat.Chat(label.labels.judge, tmp_path).ask("", ["a"])
    chat.Chat(spans.spans.extractor, tmp_path).ask("", ["b"])
    sent = [{name: value for name, value in body.items() if name != "messages"} for _, _, body in server.seen]
    changed = {"model": "mock", "max_completion_tokens": 2000, "extra": {"on": False}}
    assert sent == [{"model": "mock", "temperature": 0, "max_tokens": 4096}, changed, changed]
    assert "chat" in label.versions() and "chat" in spans.versions()
    assert "chat" not in Label(labels=LabelOptions()).versions()
    assert "request" not in Endpoint(**server.options).model_dump()


@pytest.mark.parametrize("fields", [{"messages": []}, {"model": None}, {"stream": True}, {"top_p": float("nan")}])
def test_request_fields_that_break_the_protocol_are_refused(fields):
    options = {"url": "http://localhost/v1", "model": "m", "request": fields}
    with pytest.raises(AnchorprobeError, match=r"Remove it from `request`|cannot be sent as JSON"):
        parse_study({"models": {"m": {"id": "a/b"}}, "datasets": {"cities": {}}, "labels": {"judge": options}})


def test_a_refused_temperature_names_the_option(server, client):
    server.reply = lambda _: (400, {}, "Unsupported value: 'temperature' does not support 0")
    with pytest.raises(AnchorprobeError, match=r"Set `request: \{temperature: null\}`"):
        client.ask("", ["a"])


def test_a_cache_that_does_not_say_how_replies_ended_is_used_but_for_the_unfinished(server, client, tmp_path):
    finished = ["CORRECT", "**Incorrect**, since Lima is meant.", '```json\n{"answer": "Lima"}\n```']
    unfinished = ["", "Correct, unless the", "<think>Correct.", "Correct. " + "Wait, let me check again. " * 50 + "Hm."]
    messages = [f"message {number}" for number in range(7)]
    for message, reply in zip(messages, finished + unfinished, strict=True):
        turns = [{"role": "system", "content": "Shout."}, {"role": "user", "content": message}]
        name = storage.digest(server.options["url"][:-1], {"model": "mock", "messages": turns, "temperature": 0})
        storage.write_json(tmp_path / name[:2] / f"{name[:32]}.json", {"reply": reply})
    expected = finished + [message.upper() for message in messages[3:]]
    assert client.ask("Shout.", messages) == client.ask("Shout.", messages) == expected
    assert len(server.seen) == len(unfinished)


@pytest.mark.parametrize("headers_come", [False, True])
def test_a_slow_reply_is_asked_for_once_and_names_the_option(server, headers_come):
    server.ready.clear()
    server.reply = lambda message: (headers_come or server.ready.wait(5)) and message
    with pytest.raises(AnchorprobeError, match=r"no reply in 0\.3 s\. Raise `timeout_seconds`"):
        chat.Chat(Endpoint(**server.options, timeout_seconds=0.3), None).ask("", ["a"])
    threading.Timer(0.4, server.ready.set).start()
    assert chat.Chat(Endpoint(**server.options), None).ask("", ["a"]) == ["a"] and len(server.seen) == 2


def test_a_higher_cap_asks_only_for_the_replies_that_were_cut_off(server, client, tmp_path):
    server.failures = [completion("A"), completion("Hm, so", finish_reason="length")]
    assert client.ask("", ["a", "b"]) == ["A", ""]
    server.seen.clear()
    generous = chat.Chat(Endpoint(**server.options, request={"max_completion_tokens": 9000}), tmp_path)
    assert generous.ask("", ["a", "b"]) == client.ask("", ["a", "b"]) == ["A", "B"] and len(server.seen) == 1


def test_a_dropped_connection_is_tried_again(server, client, waits):
    server.failures = [None]
    assert client.ask("", ["a"]) == ["A"] and len(server.seen) == 2


@pytest.mark.parametrize(
    ("refused", "fields", "sent"),
    [
        ([], {}, ["max_tokens"] * 2),
        (["max_tokens"], {}, ["max_tokens", "max_completion_tokens", "max_completion_tokens"]),
        (["max_tokens", "max_completion_tokens"], {}, ["max_tokens", "max_completion_tokens", ""] * 2),
        ([], {"max_tokens": None}, ["", ""]),
    ],
)
def test_the_cap_is_sent_as_the_server_takes_it(server, refused, fields, sent):
    def caps(body):
        return "".join(name for name in body if "tokens" in name)

    refusal = 400, {}, "You requested too many tokens, or named them wrongly"
    server.reply = lambda message: refusal if caps(server.seen[-1][2]) in refused else message
    assert chat.Chat(Endpoint(**server.options, parallel=1, request=fields), None).ask("", ["a", "b"]) == ["a", "b"]
    assert [caps(body) for _, _, body in server.seen] == sent


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "System role not supported"),
        (400, "Unsupported value: 'messages[0].role' does not support 'system' with this model."),
        (400, "Developer instruction is not enabled for this model"),
        (500, "Conversation roles must alternate user/assistant/user/assistant/..."),
    ],
)
def test_a_model_without_a_system_role_is_told_in_the_users_message(server, client, waits, status, said):
    server.reply = lambda message: (status, {}, said) if len(server.seen[-1][2]["messages"]) > 1 else message
    with pytest.raises(AnchorprobeError, match="Set `system_role: false`"):
        client.ask("Echo.", ["a"])
    stored = Endpoint(**server.options, system_role=False).model_dump()
    assert chat.Chat(Endpoint(**stored), None).ask("Echo.", ["a"]) == ["Echo.\n\na"]
    assert set(Endpoint(**server.options).model_dump()) == {"url", "model", "key_variable", "parallel"}


def test_only_what_follows_the_reasoning_is_a_verdict_or_a_span(server, client):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Correct?"}]}]
    parts += [{"type": "text", "text": "IN"}, {"type": "text", "text": "CORRECT"}]
    replies = [
        parts,
        "[THINK]Correct?[/THINK]INCORRECT",
        "<thought>Correct",
        "Correct answer: Quito",
        "Correct answer.",
    ]
    server.failures = list(map(completion, replies))
    rows = [(str(number), ["Lima"], "Lima") for number in range(len(replies))]
    assert judge(client, rows) == [False, False, None, None, True]
    server.reply = lambda _: '[THINK]Perhaps {"answer": "In"}[/THINK]{"answer": "Lima"}'
    assert answer_spans(client, [("Where?", "In Lima")]) == [(3, 7)]


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key": "hidden"},
        {"extra_headers": {"Authorization": "hidden"}},
        {"fallbacks": [{"model": "m", "x-api-key": "hidden"}]},
        {"aws_secret_access_key": "hidden"},
        {"user": "sk-hidden-0123456789abcdef"},
        {"metadata": ["hidden" + "0a" * 16]},
        {"api_base": "https://me:hidden@llm.example/v1"},
    ],
)
def test_what_looks_like_a_key_is_refused_in_a_request_without_being_repeated(fields):
    extractor = {"url": "http://localhost/v1", "model": "m", "request": fields}
    with pytest.raises(AnchorprobeError, match=rf"`request\.{next(iter(fields))}\S*` looks like a key") as error:
        parse_study({"models": {"m": {"id": "a/b"}}, "datasets": {"cities": {}}, "spans": {"extractor": extractor}})
    assert "hidden" not in str(error.value)


def test_ordinary_fields_are_not_taken_for_keys():
    fields = {"max_tokens": "50", "eos_token": "</s>", "prompt_cache_key": "judge", "reasoning_effort": "low"}
    fields |= {"user": "123e4567-e89b-12d3-a456-426614174000", "models": ["deepseek-ai/DeepSeek-R1-Distill-Qwen-32B"]}
    fields |= {"response_format": {"properties": {"key": {"type": "string"}}}, "logit_bias": {"50256": -100}}
    assert Endpoint(url="http://localhost/v1", model="m", request=fields).request == fields


@pytest.mark.parametrize("kind", NO_REPLY)
def test_a_message_without_a_reply_stops_no_run_and_is_not_cached(server, client, caplog, kind):
    failure, cause = NO_REPLY[kind]
    server.reply = lambda message: failure if message == "bad" else message.upper()
    for _ in range(2):
        caplog.clear()
        assert client.ask("", ["bad", "a", "bad"]) == ["", "A", ""]
        assert re.search(f"no reply to 2 of 3 messages.*{cause}", caplog.text)
    assert client.ask("", ["bad"]) == [""]
    server.reply = str.upper
    assert client.ask("", ["bad"]) == ["BAD"]


def test_a_rerun_that_sends_only_bad_messages_goes_on(server, client):
    server.reply = lambda message: (400, {}, "") if int(message) % 2 else "yes"
    messages = [str(number) for number in range(4 * chat.FAILURES_IN_A_ROW)]
    assert client.ask("", messages) == client.ask("", messages) == ["yes", ""] * 2 * chat.FAILURES_IN_A_ROW


@pytest.mark.parametrize("kind", ["400", "filtered", "null", "cut off"])
@pytest.mark.parametrize(("answered", "asked"), [(0, 1), (0, 1000), (5, 7), (5, 1000)])
def test_a_server_that_gives_no_more_replies_stops_the_job_early(server, client, kind, answered, asked):
    failure, cause = NO_REPLY[kind]
    server.failures, server.reply = [completion("yes")] * answered, lambda _: failure
    with pytest.raises(AnchorprobeError, match=f"every message.*{cause}"):
        client.ask("", [str(number) for number in range(asked)])
    assert len(server.seen) < 200


def test_a_refused_row_is_unclear_to_the_judge_and_taken_whole_by_the_extractor(server, client):
    server.reply = lambda message: (400, {}, "") if "bad" in message else 'Correct {"answer": "Lima"}'
    questions = pd.DataFrame({"id": ["1", "2"], "question": ["bad?", "good?"], "gold": [["Lima"]] * 2})
    spans = pd.DataFrame({"id": ["1", "2"], "response": "In Lima", "excluded": None, "answer_tokens": [[], []]})
    samples = label_samples(questions, spans, LabelOptions(judge=server.options))
    assert list(samples.excluded.fillna("")) == ["judge_unclear", ""] and samples.correct[1]
    assert answer_spans(client, [("bad?", "In Lima"), ("good?", "In Lima")]) == [(0, 7), (3, 7)]


def test_a_key_is_refused_in_the_study_file_without_being_repeated(server, monkeypatch):
    for options in [{"url": f"http://me:{KEY}@localhost/v1"}, {"key_variable": KEY}]:
        study = {
            "models": {"m": {"id": "a/b"}},
            "datasets": {"cities": {}},
            "labels": {"judge": server.options | options},
        }
        with pytest.raises(AnchorprobeError, match="environment") as error:
            parse_study(study)
        assert KEY not in str(error.value)
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    with pytest.raises(AnchorprobeError, match="characters that no key has"):
        chat.Chat(Endpoint(**server.options), None)


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "OTHER_SECRET"])
def test_a_study_alone_gets_no_secret_sent_to_its_server(server, monkeypatch, tmp_path, variable):
    (tmp_path / "netrc").write_text("default login me password hidden\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("OTHER_SECRET", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("ANCHORPROBE_KEYS")
    endpoint = Endpoint(**server.options, key_variable=variable)
    assert chat.Chat(endpoint, None).ask("", ["a"]) == ["A"]
    server.failures = [(401, {}, "")]
    with pytest.raises(AnchorprobeError, match="wants a key") as error:
        chat.Chat(endpoint, None).ask("", ["a"])
    monkeypatch.setenv(*re.search(r"(ANCHORPROBE_KEYS)=(\S+)\.$", str(error.value)).groups())
    chat.Chat(endpoint, None).ask("", ["a"])
    assert [key for _, key, _ in server.seen] == [None, None, f"Bearer {KEY}"]


@pytest.mark.parametrize(
    ("url", "variable", "sent"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY", True),
        ("https://api.openai.com/v1", "MINE", False),
        ("http://api.openai.com/v1", "OPENAI_API_KEY", False),
        ("https://llm.example/any/path", "MINE", True),
        ("https://llm.example/v1", "OPENAI_API_KEY", False),
        ("https://llm.example.other.example/v1", "MINE", False),
        ("https://llm.example:8443/v1", "MINE", False),
        ("https://gateway.example/me/", "MINE", True),
        ("https://gateway.example/me/../them", "MINE", False),
    ],
)
def test_a_key_is_only_for_the_addresses_that_the_user_gave_it(monkeypatch, url, variable, sent):
    """No request is made."""
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("ANCHORPROBE_KEYS", "MINE=https://llm.example/, MINE=https://gateway.example/me")
    assert key_for(Endpoint(url=url, model="m", key_variable=variable)) == KEY * sent
    monkeypatch.setenv("ANCHORPROBE_KEYS", KEY)
    with pytest.raises(AnchorprobeError, match="Entry 1") as error:
        key_for(Endpoint(url=url, model="m"))
    assert KEY not in str(error.value)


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
