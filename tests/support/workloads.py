"""Seeded random workloads, and the slow, plain definitions that analytics must agree with."""

import random
from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from kempnerpulse.sources.sacct.model import AccountedRun

from .runs import GIB

BERLIN = ZoneInfo("Europe/Berlin")
# The clocks go forward on 29 March 2026, and back on 26 October 2025.
SPRING, AUTUMN = (datetime(*d, tzinfo=BERLIN).timestamp() for d in ((2026, 3, 27), (2025, 10, 24)))
HOSTILE = "x'); DROP TABLE runs; -- $since {0}"
ACCOUNTS = ("physics", "biology", "law", "Others", HOSTILE, None)
ENDINGS = ("COMPLETED", "COMPLETED", "FAILED", "TIMEOUT", "CANCELLED")


def random_runs(seed, origin, count=150):
    noise, runs = random.Random(seed), []
    for number in range(1, count + 1):
        # Many times lie exactly on the edge of a bucket.
        grain = noise.choice([1, 1, 3600])
        submit = origin + noise.randrange(7 * 86400) // grain * grain
        wait, seconds = (int(noise.choice([0, 30, 4000, 200_000]) * noise.random()) for _ in "ws")
        start, seconds = submit + wait // grain * grain, seconds // grain * grain
        user, nodes = noise.randrange(7), noise.choice([1, 1, 2, 5])
        run = AccountedRun(
            *(str(number), str(number), "lab", 0, f"job{number % 4}", f"u{user}", 1000 + user),
            *(f"g{user // 2}", 100 + user // 2),
            *(noise.choice(ACCOUNTS), noise.choice(["cpu", "gpu"]), None, noise.choice(ENDINGS)),
            submit_unix_seconds=submit,
            eligible_unix_seconds=noise.choice([submit, (submit + start) // 2]),
            start_unix_seconds=start,
            end_unix_seconds=start + seconds + 600 * (seconds > 5000 and number % 3 == 0),
            elapsed_seconds=seconds,  # Some were suspended.
            time_limit_seconds=noise.choice([None, 3600, 250_000]),
            node_list=f"n[1-{nodes}]",
            node_count=nodes,
            cpus=noise.choice([1, 2, 3, 8, 96]),
            gpus=noise.choice([0, 0, 1, 4]),
            gpu_model=noise.choice(["a100", "h100"]),
            memory_bytes=noise.choice([1, 6, 200]) * GIB,
            cpu_seconds=seconds * noise.random(),
            memory_peak_bytes=noise.choice([None, noise.randrange(1, 2 * GIB)]),
        )
        unstarted = dict.fromkeys(("start_unix_seconds", "node_list", "memory_peak_bytes"))
        unstarted |= {"elapsed_seconds": 0, "cpu_seconds": None}
        changes = [
            {"state": "RUNNING", "end_unix_seconds": None},
            {"state": "PENDING", "end_unix_seconds": None, **unstarted},
            {"state": "CANCELLED", "end_unix_seconds": start, **unstarted},
        ]
        runs.append(run._replace(**noise.choice([*changes, *[{}] * 9])))
    return runs


def span(run):
    if (start := run.start_unix_seconds) is None:
        return run.submit_unix_seconds, run.submit_unix_seconds
    return start, run.end_unix_seconds or start + run.elapsed_seconds


def last_seen(runs):
    return max(max(b + (a == b), r.end_unix_seconds or 0) for r in runs for a, b in [span(r)])


def queue_span(run, seen, origin="submit"):
    served = run.start_unix_seconds or run.end_unix_seconds or seen
    return getattr(run, f"{origin}_unix_seconds"), served


def overlap(piece, low, high):
    return max(0, min(piece[1], high) - max(piece[0], low))


def share(piece, low, high):
    length = piece[1] - piece[0]
    return overlap(piece, low, high) / length if length else low <= piece[0] < high


def hours(run, size, low, high):
    return getattr(run, size) * run.elapsed_seconds / 3600 * share(span(run), low, high)


def buckets(since, until, step, zone=BERLIN):
    """Walk through the period in quarters of an hour, and cut where the bucket's name changes."""

    def name(seconds):
        local = datetime.fromtimestamp(seconds, zone)
        monday = local.date() - timedelta(days=local.weekday())
        return {
            "1hour": (local.date(), local.hour, local.fold),
            "1day": local.date(),
            "1week": monday,
            "1month": (local.year, local.month),
            "1year": local.year,
        }[step]

    quarters = range(int(since) // 900 * 900 + 900, int(until), 900)
    cuts = [t for t in quarters if name(t) != name(t - 1)]
    return list(zip([since, *cuts], [*cuts, until], strict=True))


def grouped(runs, key, size, weight):
    """The runs of each of the largest groups, then those of the others."""
    weights = Counter()
    for run in runs:
        weights[getattr(run, key) or "unknown"] += weight(run)
    top = sorted(weights, key=lambda name: (-weights[name], name))[:size]
    groups = {name: [] for name in top if name != "Others"} | {"Others": []}
    for run in runs:
        groups.get(getattr(run, key) or "unknown", groups["Others"]).append(run)
    return {str(name): members for name, members in groups.items() if members}


def quantile(values, fraction):
    ordered = sorted(values)
    below, part = divmod(fraction * (len(ordered) - 1), 1)
    pair = ordered[int(below) : int(below) + 2]
    return pair[0] + part * (pair[-1] - pair[0])
