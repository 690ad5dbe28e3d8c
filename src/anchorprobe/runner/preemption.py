"""Tells a pre-empted job that SLURM has ended from one that it will start again.

Snakemake's executor waits for either, and so would wait for ever on a cluster with `PreemptMode=CANCEL`.
"""

import subprocess


def with_ended_jobs_failed(states: dict[str, str]) -> dict[str, str]:
    """The states of the jobs, by their ids. A pre-empted one that is no longer in the queue counts as cancelled."""
    if not (preempted := [job for job, state in states.items() if state == "PREEMPTED"]):
        return states
    try:  # without --states, it lists the jobs that wait, run or are being ended
        queued = subprocess.check_output(
            ["squeue", "--me", "--all", "--noheader", "--format=%i"], text=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError):  # the next check asks again
        return states
    return states | {job: "CANCELLED" for job in preempted if job not in queued.split()}
