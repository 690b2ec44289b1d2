"""kpulse setup, on scratch files. Whatever reaches /etc runs with an /etc of its own."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from kempnerpulse.admin.install import site
from kempnerpulse.cli import main
from tests.support import KPULSE, ROOT, unavailable
from tests.support.release import released_source


@pytest.fixture
def conf(tmp_path, monkeypatch):
    (tmp_path / "slurm").mkdir()
    monkeypatch.setenv("SLURM_CONF", str(path := tmp_path / "slurm/slurm.conf"))
    path.write_text("ClusterName=c\n")
    return path


@pytest.fixture
def setup(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "runs_kpulse", lambda *_: True)  # A Python's start, at every call.

    def run(*flags, status=0):
        done = CliRunner().invoke(main, ["setup", "--prefix", f"{tmp_path}/hooks", *flags])
        assert done.exit_code == status, done.output
        return done

    return run


def release(version, tmp_path, monkeypatch):
    (scontrol := tmp_path / "bin/scontrol").parent.mkdir()
    scontrol.write_text(f"#!/bin/sh\necho slurm {version}\n")
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", f"{scontrol.parent}:{os.environ['PATH']}")


def tree(root):
    files = (path for path in root.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_ino) for path in files}


def test_without_flags_only_the_prefix_and_the_store_are_written(conf, setup, tmp_path):
    before = set(tmp_path.rglob("*"))
    setup("--dry-run")
    assert set(tmp_path.rglob("*")) == before
    setup()
    made = {str(path.relative_to(tmp_path)) for path in set(tmp_path.rglob("*")) - before}
    assert made == {"hooks", "hooks/prolog", "hooks/epilog", "store"}


@pytest.mark.parametrize(
    "text",
    [
        "ClusterName=c",
        "# é\r\nprolog = /site/prolog.d/*  # ours\r\nEpilog=/site/epilog\r\nPrologFlags=X11\r\n",
        "#Prolog=/old\nTaskProlog=/task\nPrologSlurmctld=/head\nPrologFlags=contain\n",
    ],
)
def test_edits_can_be_repeated_and_taken_back(text, conf, setup, tmp_path, monkeypatch):
    release("23.11.4", tmp_path, monkeypatch)
    conf.write_bytes(text.encode())
    conf.chmod(0o640)
    lines = setup("--slurm").stdout.splitlines()
    live = [line.partition("#")[0].strip().lower() for line in conf.read_text().splitlines()]
    keys = [line.partition("=")[0].strip() for line in live]
    assert {line.lower() for line in lines} <= set(live)
    assert [keys.count(key) for key in ("prolog", "epilog", "prologflags")] == [1, 1, 1]
    assert ("X11,Contain" in lines[2]) == ("X11" in text)

    before = tree(tmp_path)
    assert setup("--slurm").stdout.splitlines() == lines
    setup("--slurm", "--remove", "--dry-run")
    assert tree(tmp_path) == before
    setup("--slurm", "--remove")
    assert (conf.read_bytes(), conf.stat().st_mode & 0o777) == (text.encode(), 0o640)


@pytest.mark.parametrize("before", ["", "PrologFlags=Serial\n"])
def test_a_flag_that_the_admin_adds_to_setups_line_is_kept(before, conf, setup):
    conf.write_text(before)
    setup("--slurm")
    conf.write_text(conf.read_text().replace("Contain", "Contain,X11"))
    kept = "PrologFlags=Serial,Contain,X11" if before else "PrologFlags=Contain,X11"
    for flags in (["--slurm"], ["--slurm", "--remove"]):
        setup(*flags)
        assert [x for x in conf.read_text().splitlines() if x.startswith("PrologFlags")] == [kept]


def test_a_chain_runs_the_sites_hooks_as_slurm_would(conf, setup, tmp_path, monkeypatch):
    release("22.05.8", tmp_path, monkeypatch)
    for name, status in {"1 never": 0, "2 fails": 7, "3 first": 0}.items():
        (hook := tmp_path / f"site-{name}").write_text(f'#!/bin/sh\necho "$0"; exit {status}\n')
        hook.chmod(0o755)
    conf.write_text(f"Prolog={tmp_path}/site-*\n")
    conf.write_text(lines := setup().stdout)
    assert setup().stdout == lines  # Pasted in, and run again.
    setup("--remove")
    done = subprocess.run(tmp_path / "hooks/prolog-chain", capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (
        f"{tmp_path}/site-3 first\n{tmp_path}/site-2 fails\n",
        7,
    )
    shutil.rmtree(tmp_path / "hooks")
    assert "Copy it from another node" in setup(status=1).stderr


def test_a_newer_slurm_gets_a_line_before_the_sites(conf, setup, tmp_path, monkeypatch):
    release("24.05.0", tmp_path, monkeypatch)
    conf.write_text("ClusterName=c\nInclude %c.conf\n")
    (conf.parent / "c.conf").write_text("Epilog=reset-gpus\nEpilog=/site/nhc\n")
    epilogs = [f"Epilog={tmp_path}/hooks/epilog", "Epilog=reset-gpus", "Epilog=/site/nhc"]
    assert setup("--slurm").stdout.splitlines()[1:4] == epilogs
    assert conf.read_text().count("Epilog=") == 1


def test_hooks_that_slurm_reaches_already_are_not_run_twice(conf, setup, tmp_path):
    conf.write_text(lines := f"Prolog={tmp_path}/hooks/prolog\n")
    assert setup().stdout.startswith(lines)  # On a new node, which has no hook yet.
    (tmp_path / "own").write_text(f"#!/bin/sh\n{tmp_path}/hooks/prolog\nnhc\n")
    (tmp_path / "z-linked").symlink_to(tmp_path / "hooks/epilog")
    conf.write_text(lines := f"Prolog={tmp_path}/own\nEpilog={tmp_path}/z-*\nPrologFlags=Contain\n")
    assert setup().stdout == lines


def test_nothing_is_done_unless_all_can_be(conf, setup, tmp_path):
    conf.write_text("PrologFlags=Alloc MpiDefault=none\n")
    assert "not on a line of its own" in setup("--slurm", status=1).stderr
    assert not (tmp_path / "hooks").exists()


def test_settings_that_clash_with_kpulse_are_named(conf, setup):
    conf.write_text("PrologFlags=NoHold\nPrivateData=usage,jobs\n")
    done = setup()
    assert done.stdout.endswith("PrologFlags=NoHold\n")
    assert "rules out Contain" in done.stderr
    assert "private = true" in done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_hooks_that_a_user_could_replace_are_named(conf, setup, tmp_path):
    warning = f"Another user can change {tmp_path}/hooks"
    assert warning not in setup().stderr
    (tmp_path / "hooks").chmod(0o775)
    assert warning in setup("--slurm", "--dry-run").stderr


def test_removal_leaves_harmless_hooks_and_all_data(setup, config, store, tmp_path):
    setup()
    (store / "data").touch()
    config.write_text("broken =")
    setup("--remove")
    for hook in ("prolog", "epilog"):
        done = subprocess.run(tmp_path / "hooks" / hook, capture_output=True, check=True)
        assert done.stdout + done.stderr == b""
    assert (store / "data").exists()
    assert config.read_text() == "broken ="
    assert "Nothing needs to change" in setup("--remove").stderr


@pytest.fixture
def machine(tmp_path):
    """Run a command where /etc is a scratch directory, and no systemd can be reached."""
    if os.geteuid() or not shutil.which("systemctl"):
        unavailable("needs root and systemctl")
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        unavailable("needs private namespaces")
    (etc := tmp_path / "etc").mkdir()
    (etc / "passwd").write_text("root:x:0:0::/:/bin/sh\nsvc:x:5009:5009::/:/bin/sh\n")
    script = f'mount --bind {shlex.quote(str(etc))} /etc; mount -t tmpfs tmpfs /run; exec "$@"'

    def run(*command):
        private = ["unshare", "--mount", "--propagation=private", "--net", "sh", "-ec", script, "-"]
        env = {"PATH": os.environ["PATH"], "SLURM_CONF": os.environ["SLURM_CONF"]}
        done = subprocess.run([*private, *command], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def test_system_writes_a_configuration_and_every_unit(machine, conf, tmp_path):
    conf.write_text("PrivateData=jobs\n")
    store, units = tmp_path / 'a "store" 5%', tmp_path / "etc/systemd/system"
    setup = [*KPULSE, "setup", "--prefix", tmp_path / "hooks", "--system", "--store", store]
    setup += ["--user", "svc"]
    assert "Would write /etc/kpulse/config.toml" in machine(*setup, "--sync", "--dry-run")
    assert os.listdir(tmp_path / "etc") == ["passwd"]

    machine(*setup)
    assert not list(units.glob("kpulse-sync*"))
    written = tomllib.loads((tmp_path / "etc/kpulse/config.toml").read_text())
    assert (written["store"], written["user"], written["private"]) == (str(store), "svc", True)
    assert store.stat().st_uid == 5009
    assert "KPULSE_STORE=''" in (tmp_path / "hooks/prolog").read_text()

    machine(*setup, "--sync")
    shipped = {u.name for u in (ROOT / "slurm").iterdir() if u.suffix in (".service", ".timer")}
    assert {unit.name for unit in units.glob("kpulse*")} == shipped
    assert (units / "timers.target.wants/kpulse-sync.timer").is_symlink()
    command = f"{sys.executable} -I -m kempnerpulse --config /etc/kpulse/config.toml sync"
    assert f"ExecStart={command}\n" in (units / "kpulse-sync.service").read_text()
    assert "kpulse" not in machine("systemd-analyze", "verify", *shipped)
    assert "Nothing needs to change" in machine(*setup, "--sync")

    machine(*setup, "--sync", "--remove")
    assert not list(units.rglob("kpulse*"))
    assert (tmp_path / "etc/kpulse/config.toml").exists()


@pytest.mark.parametrize("replace_first", [True, False])
def test_what_the_first_release_installed_is_replaced_and_removed(
    replace_first, machine, conf, tmp_path, monkeypatch
):
    if not Path("/usr/include/slurm/spank.h").exists():
        unavailable("the plugin needs libslurm-dev")
    release("23.11.4", tmp_path, monkeypatch)  # Which needs a chain for the site's own epilog.
    conf.write_text(sites_lines := "ClusterName=c\nEpilog=/site/epilog\nPrologFlags=X11\n")
    hooks, units = tmp_path / "hooks", tmp_path / "etc/systemd/system"
    stack = conf.with_name("plugstack.conf")

    def setup(source, config_name, *flags):
        config = tmp_path / config_name
        config.write_text(f'store = "{tmp_path}/store"\nuser = "svc"\n')
        command = [*KPULSE, "setup", "--prefix", hooks, "--config", config]
        everything = ["--plugin", "--system", "--sync", "--slurm"]
        machine("env", "-C", source, "CC=gcc", *command, *everything, *flags)

    def bound_to(config_name):
        files = [path for path in (*hooks.iterdir(), *units.iterdir()) if path.is_file()]
        return {path.name for path in files if config_name.encode() in path.read_bytes()}

    setup(released_source(tmp_path / "release"), "old.toml")
    bound = {"prolog", "epilog", "kpulse.so", "kpulse-recover.service", "kpulse-sync.service"}
    assert bound_to("old.toml") == bound
    assert f"Epilog={hooks}/epilog-chain" in conf.read_text()
    if replace_first:
        edited = conf.read_text(), stack.read_text()
        setup(ROOT, "new.toml")
        assert bound_to("old.toml") == set()
        assert bound_to("new.toml") >= bound
        assert (conf.read_text(), stack.read_text()) == edited

    setup(ROOT, "new.toml", "--remove")
    assert bound_to("old.toml") == bound_to("new.toml") == set()
    assert set(os.listdir(hooks)) == {"prolog", "epilog", "epilog-chain"}
    assert not list(units.rglob("kpulse*"))
    assert (conf.read_text(), stack.read_text()) == (sites_lines, "")


def test_the_source_distribution_is_whole_and_builds_the_same_wheel(wheel, tmp_path):
    """A directory that is reached through a link is packed there, and not in its own place."""
    build = [sys.executable, "-m", "hatchling", "build", "-d", tmp_path, "-t"]
    subprocess.run([*build, "sdist"], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "xf", *tmp_path.glob("*.tar.gz")], cwd=tmp_path, check=True)
    (source,) = tmp_path.glob("kpulse-*/pyproject.toml")
    assert set(os.listdir(source.parent / "slurm")) == set(os.listdir(ROOT / "slurm"))
    subprocess.run([*build, "wheel"], cwd=source.parent, check=True, capture_output=True)
    with zipfile.ZipFile(wheel) as direct, zipfile.ZipFile(tmp_path / wheel.name) as rebuilt:
        assert rebuilt.read("kempnerpulse/admin/install/slurm/kpulse.c").startswith(b"/* The SPANK")
        assert set(rebuilt.namelist()) == set(direct.namelist())
