"""A job's count of rows is that of its own work."""

import logging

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
