"""Root uses nothing that a user can change, and the hooks take nothing from their environment."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from kempnerpulse.core.trust import changeable_by_users
from tests.support import eventually, kpulse, kpulse_json, unavailable
from tests.support.spools import spool_run, spooled

USER = 5001


@pytest.fixture(autouse=True)
def as_root():
    if os.geteuid() != 0:
        unavailable("needs root")


@pytest.fixture
def spool(tmp_path):
    return tmp_path / "it's a spool"


def test_what_users_can_change(tmp_path):
    for name, mode in (("open", 0o777), ("group", 0o775), ("sticky", 0o1777), ("theirs", 0o755)):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
        (tmp_path / name / "file").touch(0o644)
    os.chown(tmp_path / "theirs", USER, USER)
    (tmp_path / "through").symlink_to("theirs/../sticky")
    (tmp_path / "safe").symlink_to(tmp_path / "sticky/file")
    (tmp_path / "sticky/planted").symlink_to("file")
    os.lchown(tmp_path / "sticky/planted", USER, USER)
    (tmp_path / "loop").symlink_to("loop")
    weak = {"open/file": "open", "group/file": "group", "theirs/file": "theirs"}
    weak |= {"through/file": "theirs", "sticky/planted": "sticky/planted"}
    weak |= {"sticky": "sticky", "sticky/missing": "sticky"}
    for path, culprit in weak.items():
        assert changeable_by_users(str(tmp_path / path)) == str(tmp_path / culprit)
    for path in ("sticky/file", "safe", "loop", "missing", "/dev/null"):
        assert changeable_by_users(str(tmp_path / path)) is None


def test_a_configuration_that_a_user_can_write_is_refused_and_loses_nothing(
    hook,
    config,
    spool,
):
    config.chmod(0o666)
    assert "chmod go-w" in kpulse("jobs", status=1).stderr
    hook("prolog")
    eventually(lambda: list(spool.glob("*.journal")))
    hook("epilog")
    eventually(lambda: "next try: Root refuses" in (spool / "kpulse.log").read_text())
    config.chmod(0o644)
    kpulse("recover")
    assert kpulse_json("report", "67000001")[0]["job"]["user"] == "ada"


@pytest.mark.parametrize("fault", ["theirs", "open", "link"])
def test_hooks_follow_nothing_in_a_spool_that_a_user_can_change(hook, spool, tmp_path, fault):
    (victim := tmp_path / "victim").write_text("precious")
    (real := tmp_path / "elsewhere" if fault == "link" else spool).mkdir()
    planted = ["kpulse.log", "sealer.lock", *(f"67000001.0.{s}" for s in ("ending", "pid"))]
    for name in planted:
        (real / name).symlink_to(victim if "." in name[:9] else tmp_path / "made")
    if fault == "link":
        spool.symlink_to(real)
    real.chmod(0o777 if fault == "open" else 0o755)
    os.chown(real, USER * (fault == "theirs"), 0)
    hook("prolog")
    assert "only root may change" in hook("epilog").stderr
    if fault != "link":
        assert "Root refuses the spool" in kpulse("recover", status=1).stderr
    assert (victim.read_text(), (tmp_path / "made").exists()) == ("precious", False)


def test_a_store_that_users_can_write_gets_nothing(store, config, tmp_path):
    config.write_text(f'spool = "{tmp_path}/spool"')
    spool_run(tmp_path / "spool")
    store.mkdir()
    os.chown(store, USER, USER)
    assert "Root refuses the store" in kpulse("recover", status=1).stderr
    store.chmod(0o1777)
    assert "every user may write" in kpulse("recover", status=1).stderr
    assert (list(store.iterdir()), len(spooled(tmp_path / "spool"))) == ([], 3)


def test_what_a_job_puts_in_the_hooks_environment_stays_text(hook, spool, store, tmp_path):
    text = f"$(touch {tmp_path}/ran)`touch {tmp_path}/ran`\nSLURM_JOB_USER=root\n\udcff'\""
    chosen = ("SPANK_KPULSE", "SLURM_JOB_COMMENT", "SLURM_JOB_WORK_DIR", "SLURM_JOB_STDOUT")
    env = dict.fromkeys((*chosen, "SPANK_KPULSE_CONFIG", "SPANK_PATH"), text)
    hook("prolog", **env)
    eventually(lambda: list(spool.glob("*.journal")))
    hook("epilog", **env)
    (path,) = eventually(lambda: list(store.glob("jobs/*/*/*.h5")))
    assert kpulse_json("report", path)[0]["job"]["user"] == "ada"
    assert not (tmp_path / "ran").exists()
    assert b"touch" not in path.read_bytes()
    assert "\nSLURM_JOB_USER" not in (spool / "kpulse.log").read_text()


def test_root_imports_into_a_store_that_only_the_service_account_may_write(config):
    """Without CAP_DAC_OVERRIDE, root is refused as under root_squash."""
    with tempfile.TemporaryDirectory(dir="/tmp") as site:
        shutil.chown(site, "nobody")
        os.chmod(site, 0o755)
        config.write_text('user = "nobody"')
        code = (
            "from kempnerpulse.archive.store.paths import Store\n"
            "from kempnerpulse.core.config import load_settings\n"
            f"print(Store.writable(load_settings(store={site!r})).root)"
        )
        squashed = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        assert subprocess.check_output([*squashed, sys.executable, "-c", code], text=True) == (
            f"{site}\n"
        )
