import pytest

from anchorprobe.runner.preemption import with_ended_jobs_failed


@pytest.mark.parametrize(("squeue", "ended"), [("echo 1; echo 2", "CANCELLED"), ("exit 1", "PREEMPTED")])
def test_a_preempted_job_has_failed_once_it_has_left_the_queue(tmp_path, monkeypatch, squeue, ended):
    (program := tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    states = {"1": "RUNNING", "2": "PREEMPTED", "3": "PREEMPTED", "4": "COMPLETED"}
    assert with_ended_jobs_failed(states) == states | {"3": ended}
