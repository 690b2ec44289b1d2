"""Storing a scenario, and reading the advice of its report."""

from .runs import store_run


def stored(store, case):
    job, samples = case
    return store_run(store, job, **samples)


def ids(report):
    return [finding["id"] for finding in report["findings"]]


def block(report):
    return [line["option"] for line in report["suggestion"]["lines"]]
