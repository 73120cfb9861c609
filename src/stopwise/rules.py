"""Every built-in rule, and what it takes to write one."""

from stopwise.core.rule import Memory as Memory
from stopwise.core.rule import Rule as Rule
from stopwise.core.rules import *  # noqa: F403
from stopwise.core.signals import CallSignals as CallSignals
from stopwise.core.signals import Signals as Signals
