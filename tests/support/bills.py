"""Helpers for tests of rates and bills."""

import json

from . import kpulse_in_process
from .runs import MARCH

HOUR, DAY = 3600, 86400
APRIL = MARCH + 31 * DAY
MAY = APRIL + 30 * DAY
RATES = 'timezone = "UTC"\n[cost]\ncurrency = "EUR"\nper_core_hour = 0.5\nper_gpu_hour = 2\n'


def as_json(*arguments):
    return json.loads(kpulse_in_process(*arguments, "--format", "json").stdout)


def bills(month, *options):
    """A month's bills by account."""
    return {bill["account"]: bill for bill in as_json("bill", "show", month, *options)}


def totals(month):
    return {account: bill["total"] for account, bill in bills(month).items()}


def lines_of(bill, *keys):
    return [tuple(line[key] for key in keys) for line in bill["lines"]]


def close(month, *options, status=0):
    return kpulse_in_process("bill", "close", month, *options, status=status)


def adjust(month, account, *options, reason="agreed", status=0):
    arguments = "bill", "adjust", month, "--account", account, "--reason", reason
    return kpulse_in_process(*arguments, *options, status=status)


def in_every_format(month):
    """All that `bill show` can print of a month."""
    return [
        kpulse_in_process("bill", "show", month, "--jobs", "--format", name).stdout
        for name in ("text", "json", "csv", "html")
    ]
