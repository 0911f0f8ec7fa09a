"""Log lines: readable on a terminal, JSON anywhere else. Pass details as `extra={"fields": {…}}`."""

import logging
import sys
import time
from datetime import UTC, datetime

import msgspec

_COLOURS = {"INFO": 32, "WARNING": 33, "ERROR": 31, "CRITICAL": 31}


class _JSONFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": _printable(record.getMessage()),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = _printable(self.formatException(record.exc_info))
        return msgspec.json.encode(line, enc_hook=str).decode()


class _TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {key}={value}" for key, value in getattr(record, "fields", {}).items())
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        level = f"\x1b[{_COLOURS.get(record.levelname, 0)}m{record.levelname.lower():<7}\x1b[0m"
        line = (
            f"{clock} {level} {escape_controls(record.getMessage())}\x1b[2m{escape_controls(fields)}\x1b[0m"
        )
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def escape_controls(text: str) -> str:
    """Keeps other people's text from forging lines or steering a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def configure_logging() -> None:
    # Neither format shows these, and a failing target means a line for every job.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    handler = logging.StreamHandler()
    handler.setFormatter(_TerminalFormatter() if sys.stderr.isatty() else _JSONFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # uvicorn warns of each malformed request, which would let any caller fill the log.
    logging.getLogger("uvicorn").setLevel(logging.ERROR)
