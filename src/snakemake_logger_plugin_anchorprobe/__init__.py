"""`--logger anchorprobe`: one display in the place of Snakemake's own output. `anchorprobe run` switches it on."""

import logging
import os

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

_PREAMBLE = {LogEvent.WORKFLOW_STARTED, LogEvent.RESOURCES_INFO, LogEvent.RUN_INFO}


class LogHandler(LogHandlerBase):
    """A command that starts no job, such as a dry run or `--unlock`, still gets Snakemake's messages."""

    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        # Here, since every Snakemake command imports every plugin.
        from anchorprobe.runner.terminal.display import Display
        from anchorprobe.runner.terminal.joblog import DISPLAY_VARIABLE

        os.environ[DISPLAY_VARIABLE] = "1"
        self._display = Display.current = Display()
        self._logs: dict[int, str] = {}
        self._held: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        told, event = vars(record), getattr(record, "event", None)
        if str(record.msg).startswith("Benchmark: unable to collect"):  # of a job that ended before it was measured
            return
        if self.common_settings.dryrun:
            print(self.format(record), flush=True)
        elif event == LogEvent.JOB_INFO and told["log"]:
            self._logs[told["jobid"]] = told["log"][0]
            self._display.started(told["log"][0])
        elif event == LogEvent.JOB_FINISHED:
            self._display.ended(self._logs.get(told["job_id"], ""), done=True)
        elif event == LogEvent.JOB_ERROR:
            self._display.ended(self._logs.get(told["jobid"], ""), done=False)
            self._held.append(record)
        elif record.levelno == logging.WARNING and self._display.board:
            self._display.say(self.format(record))
        elif event not in _PREAMBLE and (record.levelno >= logging.WARNING or not self._display.board):
            self._held.append(record)

    def close(self) -> None:
        """Snakemake's errors are shown unless the cause is known, which they would bury in a traceback."""
        from anchorprobe.runner.interrupt import interrupted

        display, held, self._held = self._display, [] if interrupted.is_set() else self._held, []
        least = logging.CRITICAL if display.explained else logging.WARNING if display.board else logging.NOTSET
        display.close([self.format(record) for record in held if record.levelno >= least])
        super().close()
