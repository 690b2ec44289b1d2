"""The maps of output formats, and the command line that is built on them."""

import pkgutil
import re
import subprocess
import sys

import pytest

from kempnerpulse import cli
from kempnerpulse.views import formats
from tests.support import kpulse_in_process
from tests.support.runs import a_job, steady_host, store_run

MAPS = {
    "REPORT_FORMATS": ["report"],
    "TABLE_FORMATS": ["accounts", "jobs", "analyze"],
    "RESULT_FORMATS": ["compare", "doctor", "calibrate", "prune"],
    "RECORD_FORMATS": ["export"],
}
MARKDOWN = """\
from kempnerpulse.views.sections.job import job_sections

def write(reports, out):
    for section in job_sections(reports[0]):
        print("#", section.title, file=out)
        for cells in (section.headers, *(row.cells for row in section.rows)):
            print("|".join(cells), file=out)
"""


def run_main(before, *arguments, after="", **options):
    """What the command prints, in a new Python that runs some code before and after it."""
    main = f"from kempnerpulse.cli import main; main({list(arguments)}, standalone_mode=False)"
    code = f"import sys\n{before}\ntry:\n    {main}\nfinally:\n    {after or 'pass'}"
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options)


@pytest.mark.parametrize(("name", "commands"), MAPS.items())
def test_each_format_has_its_function_and_is_offered(name, commands):
    offered = getattr(formats, name)
    assert all(callable(pkgutil.resolve_name(writer)) for writer in offered.values())
    for command in commands:
        assert f"--format [{'|'.join(offered)}]" in kpulse_in_process(command, "--help").stdout


def test_a_new_format_is_one_file_and_one_line(store, tmp_path):
    store_run(store, a_job(seconds=3600), host=steady_host())
    (tmp_path / "own.py").write_text(MARKDOWN)
    line = "from kempnerpulse.views import formats; formats.REPORT_FORMATS['md'] = 'own:write'"
    text = run_main(line, "report", "1", "--format", "md", cwd=tmp_path)
    assert "# Nodes\nNode|CPUs|CPU time|CPU use|Peak memory|Sampled\nn1|4|2h 00m|50%|" in text
    assert "# Energy\nPart|Energy|Share|Basis\nCPU|" in text


@pytest.mark.parametrize(("output_format", "libraries"), [("text", {"rich"}), ("json", set())])
def test_a_report_loads_only_what_its_format_needs(store, output_format, libraries):
    store_run(store, a_job(submit_unix_seconds=1), host=steady_host())
    printed = run_main("", "report", "1", "--format", output_format, after="print(*sys.modules)")
    loaded = set(printed.splitlines()[-1].split())
    assert loaded & {"rich", "jinja2", "numpy", "h5py", "duckdb", "plotly"} == libraries


def test_help_lists_every_command_once_for_users_or_for_admins():
    _, users, admins = re.split(r"Commands for \w+:", kpulse_in_process("--help").stdout)
    for_users, for_admins = (re.findall(r"(?m)^  (\w+) ", part) for part in (users, admins))
    assert (for_users[0], "setup" in for_admins) == ("report", True)
    modules = {module.name for module in pkgutil.iter_modules(cli.__path__)}
    commands = modules - {"options", "selection", "imports"} | {"import"}
    assert sorted(for_users + for_admins) == sorted(commands)
    assert "..." not in users + admins  # No description is cut short.
