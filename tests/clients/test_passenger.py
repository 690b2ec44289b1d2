"""The Open OnDemand application under real Passenger, at a sub-path and as ordinary users."""

from tests.support import eventually
from tests.support.browser import HOSTILE
from tests.support.cluster.jobs import python

APACHE = """\
LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
LoadModule alias_module /usr/lib/apache2/modules/mod_alias.so
Include /etc/apache2/mods-available/passenger.load
Include /etc/apache2/mods-available/passenger.conf
ServerName localhost
Listen 127.0.0.1:8080
PidFile /run/apache.pid
ErrorLog /dev/stderr
User nobody
Group nogroup
PassengerDisableSecurityUpdateCheck on
PassengerDisableAnonymousTelemetry on
PassengerInstanceRegistryDir /run
PassengerLoadShellEnvvars off
"""
# OnDemand has a server for each user. Here each has a path, and ada's takes the app's own Python.
APP = """\
Alias /{user}/sys/kpulse {app}/public
<Location /{user}/sys/kpulse>
  PassengerBaseURI /{user}/sys/kpulse
  PassengerAppRoot {app}
  PassengerAppGroupName {user}
  PassengerUser {user}
  PassengerGroup nogroup
  PassengerPython {python}
</Location>
"""
BROWSE = """
from playwright.sync_api import sync_playwright
with sync_playwright() as driver:
    page = driver.chromium.launch(executable_path="/usr/bin/chromium").new_page()
    page.on("dialog", lambda dialog: print("DIALOG"))
    page.goto("http://127.0.0.1:8080/ada/sys/kpulse")
    for label in {labels!r}:
        page.click(f"a:text-is('{{label}}')")
        page.wait_for_selector("html[data-drawn]", state="attached")
        print(page.inner_text("h1"), page.locator(".plot .main-svg").count() > 0)
"""


def test_a_browser_goes_from_the_list_to_an_account_and_a_private_site_hides_others(lab):
    app = lab.root / "app"
    lab.configure("[sampler]\nlive_interval_seconds = 2\n")
    lab.sh(f"kpulse setup --ondemand {app}")
    pythons = {"ada": app / "bin/python", "bob": "/usr/bin/python3"}
    apps = (APP.format(user=user, app=app, python=path) for user, path in pythons.items())
    (lab.root / "etc/apache.conf").write_text(APACHE + "".join(apps))
    log = lab.serve("apache", f"exec apache2 -DFOREGROUND -f {lab.root}/etc/apache.conf")

    def get(user, path=""):
        fetch = f"""import http.client as h
c = h.HTTPConnection("127.0.0.1:8080"); c.request("GET", "/{user}/sys/kpulse/{path}")
print(c.getresponse().read().decode())"""
        return lab.run(python(fetch)).stdout

    job = lab.submit("sleep 200", f"-w n1 --gres=gpu:1 -J '{HOSTILE}'")
    eventually(lambda: "GPU activity" in get("ada", f"job/{job}"), 60, log.read_text)
    lab.sh("kpulse sync")
    seen = lab.sh(python(BROWSE.format(labels=[job, "Account physics", "Now"]))).splitlines()
    assert seen == [f"{HOSTILE} RUNNING True", "physics True", "Running jobs False"]
    assert f"job/{job}" in get("bob", "?user=ada")
    assert set(lab.sh("ps -o user= -p $(pgrep -d, -f 'wsgi-loade[r]')").split()) == {"ada", "bob"}
    lab.sh(f"scancel {job}")
    lab.settle()

    store = lab.root / "private-web"
    lab.sh(f"install -d -o kpulse {store}")
    site = f'store = "{store}"\nuser = "kpulse"\nprivate = true\n'
    (lab.root / "etc/kpulse.toml").write_text(f"{site}[sampler]\nlive_interval_seconds = 2\n")
    ended = lab.submit("sleep 1", "-J hush-ended")
    lab.settle()
    running = lab.submit("sleep 200", "-J hush-running")
    lab.sh("kpulse sync")
    eventually(lambda: "hush-running" in get("ada"))
    assert "hush-ended" in get("ada", f"job/{ended}")
    for path in (
        "",
        "?whose=all",
        "?user=ada",
        f"job/{ended}",
        f"job/{running}",
        "now",
        "now?by=user",
        "dashboard",
        "account/physics",
        "account/physics?month=2026-03",
        "workflow?user=ada",
        f"workflow?jobs={ended}",
    ):
        page = get("bob", path)
        assert "Made by kpulse" in page
        assert "hush" not in page, path
        assert ">ada<" not in page, path
