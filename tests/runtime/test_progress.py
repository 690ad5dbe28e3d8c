"""What a job says of its progress."""

import logging
from types import SimpleNamespace

from tiny import tiny_model

from anchorprobe.engine.core import Engine
from anchorprobe.engine.selfcheck import check_engine
from anchorprobe.engine.trace import Trace
from anchorprobe.runtime import progress


def test_the_check_of_a_new_model_counts_as_no_rows(caplog, monkeypatch):
    monkeypatch.setattr(progress, "EVERY_SECONDS", 0)
    engine = Engine(tiny_model())
    with caplog.at_level(logging.INFO, progress.progress.name), progress.working_on(progress.Meter(800, 0), 256):
        check_engine(engine)
        assert not caplog.messages
        engine.read([Trace([3, 4, 5], [2])], ["mlp"])
        assert caplog.messages == ["256/800 rows"]


def test_work_that_no_meter_counts_is_told_once_it_takes_long(caplog, monkeypatch):
    engine, now = Engine(tiny_model()), [0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(progress, "_said", 0)
    with caplog.at_level(logging.INFO, progress.progress.name):
        for seconds in progress.counted([1, 1, 1, 0, 5], "run"):
            now[0] += seconds
        assert caplog.messages == ["run 3 of 5"]
        engine.read([Trace([3, 4, 5], [2])], ["mlp"])
        assert caplog.messages[1:] == ["100% of a call of the model"]
