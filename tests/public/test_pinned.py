"""What users see of a fixed site stays the same. JSON may gain keys, and CSV columns at its end."""

import csv
import json

from tests.support import assert_holds
from tests.support.pinned import COMMANDS, DIRECTORY, build_site, output


def _cells(text):
    def number_or_text(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [list(map(number_or_text, row)) for row in csv.reader(text.splitlines())]


def test_output_is_as_pinned(store, config):
    build_site(store, config)
    assert sorted(COMMANDS) == sorted(path.name for path in DIRECTORY.iterdir())
    for name, command in COMMANDS.items():
        found, pinned = output(command, store), (DIRECTORY / name).read_text()
        if name.endswith(".json"):
            assert_holds(json.loads(found), json.loads(pinned), name)
        elif name.endswith(".csv"):
            rows = _cells(pinned)
            assert_holds([row[: len(rows[0])] for row in _cells(found)], rows, name)
        else:
            assert found == pinned, name
