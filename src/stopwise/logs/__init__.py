"""Reading agent logs: one small file a format."""

from stopwise.logs.read import read_logs
from stopwise.logs.run import LoggedRun, Logs, Skipped

__all__ = ["LoggedRun", "Logs", "Skipped", "read_logs"]
