"""Mail, through a real SMTP server and a real sendmail."""

import shutil
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

from kempnerpulse.admin.mail.outbox import Outbox
from kempnerpulse.admin.mail.transport import NotSent, Transport
from kempnerpulse.core.config import load_settings
from kempnerpulse.reports import running
from kempnerpulse.sources.slurm.queue_entry import QueueEntry
from kempnerpulse.views.mail.letter import Letter
from tests.support import eventually, kpulse, kpulse_in_process, unavailable
from tests.support.browser import HOSTILE, PHONE, opened, overflows
from tests.support.mail import Inbox, free_port, smtp_server, text_of
from tests.support.runs import report_of, store_run
from tests.support.scenarios import LENGTH, cpu_job, gpu, gpu_job

LETTER = Letter("Hello", "One\n.\nTwo ₂\n", "<p>One</p>")
WEEK = "2026-W09"  # The scenarios' jobs run on its Sunday.


@pytest.fixture
def inbox(config, tmp_path):
    with smtp_server() as inbox:
        config.write_text(f'spool = "{tmp_path}/spool"\n{inbox.settings}')
        yield inbox


def add(config, text):
    config.write_text(f"{config.read_text()}{text}\n")


def send(letter=LETTER, recipients=("ada@lab.test",)):
    return Transport(load_settings()).send(letter, recipients, lambda: True)


def stored(store, case):
    return store_run(store, case[0], **case[1])


@pytest.mark.parametrize(
    ("subject", "seen"),
    [
        ("a\r\nBcc: bob@lab.test", "a\\r\\nBcc: bob@lab.test"),
        ("=?utf-8?q?a=0ABcc:_bob@lab.test?=", "=?utf-8?q?a=0ABcc:_bob@lab.test?="),
        ("Größe " * 30 + "x", "Größe " * 30 + "x"),
        ("a\u2028b\udcff", "a\\u2028b\\udcff"),
    ],
)
def test_a_subject_stays_text(inbox, subject, seen):
    send(LETTER._replace(subject=subject))
    (mail,) = inbox.mails
    assert (mail["Subject"], mail["Bcc"], inbox.envelopes) == (seen, None, [["ada@lab.test"]])
    assert (text_of(mail), text_of(mail, "html").strip()) == (LETTER.text, LETTER.html)


@pytest.mark.parametrize("recipient", ["-oQ/tmp", "|sh", "/etc/passwd", "a@b\nc", "a b", ""])
def test_only_a_plain_address_is_a_recipient(inbox, recipient):
    with pytest.raises(NotSent, match="no mail address"):
        send(recipients=[recipient])
    assert inbox.mails == []


def test_a_real_sendmail_delivers_it_whole(inbox, config, tmp_path):
    if not (msmtp := shutil.which("msmtp")):
        unavailable("sendmail is tested with msmtp")
    (program := tmp_path / "sendmail").write_text(
        f'#!/bin/sh\nexec {msmtp} --host=127.0.0.1 --port={inbox.port} "$@"\n'
    )
    program.chmod(0o755)
    config.write_text(f'[mail]\nsendmail = "{program}"\n')
    send()
    assert [text_of(mail) for mail in inbox.mails] == [LETTER.text]
    inbox.reply = "451 Later"
    with pytest.raises(NotSent, match="Later"):
        send()


def test_a_login_goes_only_to_a_host_with_a_trusted_certificate(config, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -nodes -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    logins = []

    def authenticator(*call):
        logins.append(tuple(call[-1]))
        return AuthResult(success=True)

    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    with smtp_server(tls_context=context, authenticator=authenticator, auth_required=True) as inbox:
        config.write_text(f'{inbox.settings}smtp_starttls = true\nsmtp_user = "hpc"\n')
        add(config, f'smtp_password_file = "{tmp_path}/password"')
        with pytest.raises(NotSent, match="CERTIFICATE_VERIFY_FAILED"):
            send()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        send()
    assert (logins, len(inbox.mails)) == ([(b"hpc", b"s3cret")], 1)


def test_the_outbox_retries_what_was_refused_and_never_what_is_in_doubt(inbox, tmp_path):
    outbox = Outbox(tmp_path / "outbox")

    def send_all():
        return " ".join(outbox.send_all(Transport(load_settings())))

    assert [outbox.post("a", LETTER, ["ada@lab.test"]) for _ in range(2)] == [True, False]
    inbox.reply = "451 Later"
    assert "waits for another try" in send_all()
    inbox.reply = None
    assert "may not have been sent" in send_all()
    inbox.reply = "250 OK"
    assert (send_all(), outbox.post("a", LETTER, ["ada@lab.test"]), len(inbox.mails)) == (
        "",
        False,
        1,
    )


def test_a_recipient_who_is_refused_gets_the_mail_later_and_the_others_once(inbox, tmp_path):
    (outbox := Outbox(tmp_path / "outbox")).post("a", LETTER, ["ada@lab.test", "bob@lab.test"])
    inbox.greylisted = {"bob@lab.test"}
    assert "450 Try later" in " ".join(outbox.send_all(Transport(load_settings())))
    inbox.greylisted = set()
    assert outbox.send_all(Transport(load_settings())) == []
    assert (inbox.envelopes, outbox.waiting()) == ([["ada@lab.test"], ["bob@lab.test"]], [])


def test_a_host_that_hangs_up_before_it_takes_the_text_has_not_sent_it(inbox, monkeypatch):
    async def hang_up(server, _):
        server.transport.abort()

    monkeypatch.setattr(SMTP, "smtp_DATA", hang_up)
    with pytest.raises(NotSent, match="broke off"):
        send()


def test_a_letter_that_could_not_be_kept_can_be_posted_again(tmp_path):
    (obstacle := tmp_path / "waiting").touch()
    with pytest.raises(FileExistsError):
        Outbox(tmp_path).post("a", LETTER, ["ada"])
    obstacle.unlink()
    assert Outbox(tmp_path).post("a", LETTER, ["ada"])


# Slurm's MailProg.


def call_as_slurm(subject, *recipients, status=0, **variables):
    env = {"JOB_ID": "1", "JOB_UID": "5001", "CLUSTER_NAME": "lab", "JOB_MAIL_TYPE": "Ended"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (env | variables).items():
            patch.setenv(f"SLURM_{name}", value)
        return kpulse("mail", "-s", subject, *recipients or ["ada"], status=status)


def just_ended(**facts):
    return {"start": time.time() - LENGTH} | facts


def test_the_notice_waits_for_a_report_that_comes_later(inbox, store, tmp_path):
    store.mkdir()
    call_as_slurm(subject := f"Slurm Job_id=1 Name={HOSTILE} Ended", "ada,guest@else.test")
    stored(store, gpu_job(gpu(), gpu(0), facts=just_ended(name=HOSTILE)))
    (mail,) = eventually(lambda: inbox.mails)
    assert (mail["Subject"], inbox.envelopes) == (subject, [["ada@lab.test", "guest@else.test"]])
    assert "[idle-gpu]" in text_of(mail)
    (page := tmp_path / "mail.html").write_text(text_of(mail, "html"))
    with opened(page, plots=False, viewport=PHONE) as shown:
        assert HOSTILE in shown.inner_text("h1")
        assert "#SBATCH --gres=gpu:1" in shown.inner_text("pre")
        assert not overflows(shown)
        assert shown.get_by_text("of CPU time").bounding_box()["height"] < 50  # Two lines.


@pytest.mark.parametrize(
    "facts", [None, {"uid": 5002, "start": time.time()}, {}], ids=["none", "another's", "old"]
)
def test_without_its_own_report_the_plain_notice_goes_out(inbox, store, config, facts):
    add(config, "report_wait_seconds = 0")
    if facts is not None:
        stored(store, cpu_job(facts))
    call_as_slurm("Slurm Job_id=1 Name=x Ended")
    (mail,) = eventually(lambda: inbox.mails)
    assert text_of(mail).startswith("Slurm Job_id=1 Name=x Ended\n\nIts report was not ready.")


def test_the_report_of_a_requeued_job_waits_for_its_last_run(store, monkeypatch):
    first = report_of(stored(store, cpu_job({"state": "REQUEUED"})))
    ended = {"JobID": "1", "State": "COMPLETED", "RestartCnt": "1", "EndTime": f"{time.time():.0f}"}
    monkeypatch.setattr(running, "query_queue", lambda *_, **__: [QueueEntry(ended)])
    assert running.has_more_to_run("1", [first])
    last = report_of(stored(store, cpu_job(just_ended(restart_count=1))))
    assert not running.has_more_to_run("1", [first, last])


def test_a_notice_outlasts_a_wrong_setting_and_a_host_that_is_down(config, tmp_path):
    spool = f'spool = "{tmp_path}/spool"\n'
    config.write_text(f"{spool}[mail]\nsmtp_port = 0\n")
    assert "The notice waits" in call_as_slurm("first", JOB_MAIL_TYPE="Began", status=1).stderr
    config.write_text(spool + Inbox(port := free_port()).settings)
    call_as_slurm("second", "--config=/nowhere", "bob", JOB_MAIL_TYPE="Began")
    eventually(lambda: len(list(tmp_path.glob("spool-mail/waiting/[0-9]*"))) == 2)
    with smtp_server(port) as inbox:
        eventually(lambda: len(inbox.mails) == 2)
    assert sorted((mail["Subject"], mail["To"]) for mail in inbox.mails) == [
        ("first", "ada@lab.test"),
        ("second", "bob@lab.test"),
    ]


# Digests.


@pytest.fixture
def week(store, inbox, config):
    add(config, 'digest_gpu_hours = 3\nadmins = ["hpc"]\naddresses = { bob = "b@else.test" }')
    for job_id in "12":
        stored(store, gpu_job(gpu(), gpu(0), facts={"job_id": job_id, "name": HOSTILE}))
    stored(store, gpu_job(gpu(), gpu(0), facts={"job_id": "3", "user": "bob", "uid": 5002}))
    stored(store, gpu_job(gpu(0), facts={"job_id": "4", "start": time.time() - LENGTH}))


@pytest.mark.usefixtures("week")
def test_a_digest_goes_once_to_those_who_wasted_much_and_to_the_admins(inbox):
    assert "To: ada@lab.test" in kpulse_in_process("digest", "--week", WEEK, "--dry-run").stdout
    inbox.reply = "451 Later"
    assert "Later" in kpulse_in_process("digest", "--week", WEEK, status=1).stderr
    inbox.reply = "250 OK"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda day: kpulse("digest", "--week", day), [WEEK, "2026-03-01"]))
    kpulse_in_process("digest", "--week", WEEK)
    texts = {mail["To"]: " ".join(text_of(mail).split()) for mail in inbox.mails}
    assert (sorted(texts), len(inbox.mails)) == (["ada@lab.test", "hpc@lab.test"], 2)
    assert "They left 4.00 GPU-hours" in texts["ada@lab.test"]
    assert "in 2 runs: " in texts["ada@lab.test"]
    assert "left 6.00 GPU-hours" in texts["hpc@lab.test"]
    assert "bob idle-gpu 1 2.00" in texts["hpc@lab.test"]
    today = time.strftime("%F")
    assert "is not over" in kpulse_in_process("digest", "--week", today, status=1).stderr


@pytest.mark.usefixtures("week")
def test_a_site_replaces_a_template_and_doctor_names_a_broken_one(inbox, config, tmp_path):
    (templates := tmp_path / "templates").mkdir()
    add(config, f'templates = "{templates}"')
    (templates / "digest.txt").write_text("{% if %}")
    assert "line 1 of the template" in kpulse_in_process("digest", "--week", WEEK, status=1).stderr
    assert "line 1 of the template" in " ".join(kpulse("doctor", status=1).stdout.split())
    text = '\ufeff{% set subject = "Wöchentlich" %}\r\nHallo {{ own.user }}\r\n'
    (templates / "digest.txt").write_text(text)
    kpulse_in_process("digest", "--week", WEEK)
    (mail,) = (mail for mail in inbox.mails if mail["To"] == "ada@lab.test")
    assert (mail["Subject"], text_of(mail)) == ("Wöchentlich", "Hallo ada\n")


@pytest.mark.usefixtures("week")
def test_a_forgotten_user_gets_no_digest_and_no_mark_keeps_the_name(store):
    kpulse_in_process("digest", "--week", WEEK)
    assert list(store.rglob("*.ada"))
    kpulse_in_process("forget", "ada")
    assert not list(store.rglob("*.ada"))
    assert "To: forgotten" not in kpulse_in_process("digest", "--week", WEEK, "--dry-run").stdout
