"""Random histories of records, rates and closings, against sums made with exact fractions."""

import datetime
import random
from collections import Counter
from fractions import Fraction

import pytest

from tests.support import kpulse_in_process
from tests.support.bills import DAY, HOUR, adjust, as_json, bills, close
from tests.support.runs import MARCH, a_run, load

MONTHS = ["2026-03", "2026-04", "2026-05", "2026-06"]
EDGES = [MARCH + days * DAY for days in (0, 31, 61, 92, 122)]
OWNERS = [("physics", "ada"), ("physics", "bob"), ("law", "bob")]


def cents(amount):
    return Fraction(str(amount)) * 100


class Site:
    """A site's true runs and rates, which it also gives to kpulse."""

    def __init__(self, store, config, seed):
        self.store, self.config, self.dice = store, config, random.Random(seed)
        self.runs = {}
        self.rates = {}  # By the day of March on which they begin: a core's and a GPU's.
        self.closed = {}  # By month: its rates and its output.
        self.entered = Counter()
        self.change_rates(0)
        self.add_runs()

    def change_rates(self, day=None):
        day = self.dice.randrange(90) if day is None else day
        self.rates[day] = [f"{self.dice.random() * most:.4f}" for most in (0.1, 4)]
        self.config.write_text(
            "".join(
                f"[[rate]]\nsince = {_date(day)}\nper_core_hour = {core}\nper_gpu_hour = {gpu}\n"
                for day, (core, gpu) in self.rates.items()
            )
        )

    def add_runs(self):
        """Some are new, and some correct the owner, length and size of an earlier record."""
        runs = {}
        for job in map(str, self.dice.sample(range(1, 13), 4)):
            near_an_edge = self.dice.choice(EDGES[1:3]) - self.dice.randrange(3 * DAY)
            start = self.dice.choice([near_an_edge, MARCH + self.dice.randrange(80 * DAY)])
            start = self.runs[job].start_unix_seconds if job in self.runs else start
            account, user = self.dice.choice(OWNERS)
            size = {"cpus": self.dice.randrange(1, 65), "gpus": self.dice.randrange(3)}
            seconds = self.dice.randrange(1, 6 * DAY)
            runs[job] = a_run(job, start, seconds, account=account, user=user, **size)
        load(self.store, *runs.values())
        self.runs |= runs

    def adjust(self):
        account, _ = self.dice.choice(OWNERS)
        amount = f"{self.dice.choice([-1, 1]) * self.dice.randrange(1, 9999) / 100:.2f}"
        adjust(MONTHS[len(self.closed)], account, "--amount", amount)
        self.entered[account] += cents(amount)

    def close(self):
        if len(self.closed) < 3:
            close(month := MONTHS[len(self.closed)])
            self.closed[month] = dict(self.rates), output(month)

    def due_cents(self, month):
        """By account, a month's usage at its own rates, not rounded."""
        rates = self.closed[month][0] if month in self.closed else self.rates
        first, last = EDGES[MONTHS.index(month) :][:2]
        days = sorted(rates)
        due = Counter()
        for day, following in zip(days, [*days[1:], 999], strict=True):
            core, gpu = map(cents, rates[day])
            for run in self.runs.values():
                since = max(first, MARCH + day * DAY, run.start_unix_seconds)
                until = min(last, MARCH + following * DAY, run.end_unix_seconds)
                hours = Fraction(max(0, until - since), HOUR)
                due[run.account] += hours * (run.cpus * core + run.gpus * gpu)
        return due


def _date(day):
    return (datetime.date(2026, 3, 1) + datetime.timedelta(day)).isoformat()


def output(month):
    return kpulse_in_process("bill", "show", month, "--jobs", "--format", "json").stdout


@pytest.mark.parametrize("seed", range(4))
def test_closed_months_never_move_and_every_cent_is_billed_once(store, config, seed):
    site = Site(store, config, seed)
    deeds = [site.add_runs, site.change_rates] * 3 + [site.adjust, site.close] * (2 + seed % 2)
    site.dice.shuffle(deeds)
    for deed in deeds:
        deed()

    assert {month: output(month) for month in site.closed} == {
        month: text for month, (_, text) in site.closed.items()
    }
    usage, entered = Counter(), Counter()
    for month in MONTHS:
        for account, bill in bills(month).items():
            assert cents(bill["total"]) == sum(cents(line["amount"]) for line in bill["lines"])
            for line in bill["lines"]:
                assert cents(line["amount"]).denominator == 1
                if line["kind"] == "adjustment":
                    entered[account] += cents(line["amount"])
                else:
                    usage[line["month"], account] += cents(line["amount"])
                if line["kind"] == "correction":
                    assert line["jobs"]
    assert entered == site.entered
    most_lines = 2 * 2 * len(site.rates)  # Of two users and two items. Each may be half a cent off.
    for month in MONTHS:
        for account in ("physics", "law"):
            assert abs(usage[month, account] - site.due_cents(month)[account]) <= most_lines / 2


@pytest.mark.parametrize("seed", range(3))
def test_months_add_up_to_the_year(store, config, seed):
    site = Site(store, config, seed)
    for deed in (site.add_runs, site.change_rates) * 2:
        deed()
    months = as_json("accounts", "--by", "month")
    (year,) = as_json("accounts", "--by", "year")
    for key in ("cost", "core_hours", "gpu_hours"):
        assert sum(month[key] for month in months) == pytest.approx(year[key], rel=1e-9)
    due = sum(sum(site.due_cents(month).values()) for month in MONTHS)
    assert year["cost"] == pytest.approx(float(due / 100), rel=1e-9)
    lines = [line for month in MONTHS for bill in bills(month).values() for line in bill["lines"]]
    assert abs(sum(cents(line["amount"]) for line in lines) - due) <= len(lines) / 2
