"""The logger whose lines a job shows in the terminal as well as in its log."""

import logging

progress = logging.getLogger(__name__)
