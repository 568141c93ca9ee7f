"""The review site through Flask's test client, on a copy of the store that be6949d wrote."""

import json
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
from bs4 import BeautifulSoup
from prefect.client.schemas.objects import FlowRun
from prefect.states import Crashed, Failed, Running, Scheduled
from typer.testing import CliRunner
from werkzeug.security import generate_password_hash

from popmask.cli import app
from popmask.cli.service.review import accounts, logins
from popmask.cli.service.review.site import review_app
from popmask.core.errors import PopmaskError
from popmask.release import review
from popmask.release.ledger.entries import State
from popmask.release.record import RunRecord
from popmask.release.store import Run, Store
from tests.service.ui import PASSWORD

URL = "http://localhost"
HELD = "/runs/held/20261229T164205Z-900ea6/"
OLD_REPORT = """<header class="inconclusive">
<h1>held was held for review: population passed every check that applied.</h1>
<p>The files to publish are in <a href="release/report.html">release/</a> until you decide. <code>popmask approve</code>
publishes them.</p>
<p><strong>Do not share this report.</strong></p></header>"""


class Launcher:
    """Stands in for Prefect."""

    def __init__(self):
        self.deployment, self.flow_runs, self.starts = SimpleNamespace(id=uuid4(), name="job", description=""), [], []

    def deployments(self):
        return [self.deployment]

    def recent(self, *_):
        return self.flow_runs

    def flow_run(self, identifier):
        return next((each for each in self.flow_runs if each.id == identifier), None)

    def start(self, name, by, dry_run):
        self.starts.append((name, by, dry_run))
        return self.add(Scheduled())

    def add(self, state):
        keys = {"state": state, "state_type": state.type, "state_name": state.name}
        self.flow_runs.append(FlowRun(flow_id=uuid4(), deployment_id=self.deployment.id, **keys))
        return self.flow_runs[-1].id


class Browser:
    def __init__(self, site):
        self.client = site.test_client()
        self.get = self.client.get

    def page(self, path):
        return BeautifulSoup(self.get(path, follow_redirects=True).text, "html.parser")

    def post(self, path, headers=None, **fields):
        token = self.page("/login").find(attrs={"name": "csrf_token"})["value"]
        return self.client.post(path, data={"csrf_token": token, **fields}, headers=headers)

    def log_in(self, name="reviewer", password=PASSWORD):
        return self.post("/login", name=name, password=password)

    def act(self, path, **fields):
        """The text of the page that follows."""
        return self.page(self.post(path, **fields).location).main.text

    @property
    def is_logged_in(self):
        return self.get("/versions/").status_code == 200


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch):
    for module in accounts, logins:
        monkeypatch.setattr(module, "generate_password_hash", partial(generate_password_hash, method="pbkdf2:sha256:9"))


@pytest.fixture
def store(tmp_path):
    store = Store.at(shutil.copytree(Path(__file__).parents[1] / "released/be6949d/store", tmp_path / "store"))
    store.runs("held")[0].report.write_text(OLD_REPORT)
    return store


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def door(store, clock):
    known = accounts.Accounts(store.private / ".service")
    for name in "reviewer", "operator":
        known.set_password(name, PASSWORD)
    return logins.Logins(known, lambda: clock.now)


@pytest.fixture
def launcher():
    return Launcher()


@pytest.fixture
def site(store, door, launcher):
    return review_app(store, door, launcher, URL, "http://localhost:4201")


@pytest.fixture
def reviewer(site):
    (browser := Browser(site)).log_in()
    return browser


def routes(site):
    """Each method and address of the URL map, with values that exist."""
    values = {"name": "held", "run_id": HELD.split("/")[3], "file": "data.csv", "flow_run": uuid4()}
    for rule in site.url_map.iter_rules():
        version = {"name": "cells", "version": "20261229T164209Z"} if "version" in rule.arguments else {}
        path = rule.build(values | version, append_unknown=False)[1]
        yield from ((method, path) for method in rule.methods)


def contents(store):
    return {path: path.read_bytes() for path in store.root.rglob("*") if path.is_file() and ".locks" not in path.parts}


def entry_of(store, name):
    return next(entry for entry in store.ledger.entries() if entry.name == name)


def test_no_route_is_open_without_a_login(site, store, launcher):
    site.get("/added-later")(lambda: "private")
    stranger, before = Browser(site), contents(store)
    form = {"csrf_token": stranger.page("/login").find(attrs={"name": "csrf_token"})["value"], "reason": "why"}
    closed = [route for route in routes(site) if route[1] != "/login"]
    assert len(closed) > 25
    for method, path in [*closed, ("GET", "/absent"), ("PUT", "/login")]:
        answer = stranger.client.open(path, method=method, data=form)
        assert (answer.status_code, answer.location) == (303, "/login"), (method, path)
    assert (contents(store), launcher.starts) == (before, [])


def test_no_action_is_taken_without_its_sessions_token(site, store, launcher, reviewer):
    strangers, before = Browser(site).page("/login").find(attrs={"name": "csrf_token"})["value"], contents(store)
    for path in [path for method, path in routes(site) if method == "POST"]:
        for token in {}, {"csrf_token": strangers}:
            assert reviewer.client.post(path, data={"reason": "why", **token}).status_code == 400, path
    assert (contents(store), launcher.starts, reviewer.is_logged_in) == (before, [], True)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.test"},
        {"Origin": "http://localhost:4201"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
    ids=str,
)
def test_another_origin_gets_nothing_even_with_the_cookie_and_the_token(site, reviewer, headers):
    form = {"csrf_token": reviewer.page("/").find(attrs={"name": "csrf_token"})["value"], "reason": "why"}
    for method, path in routes(site):
        assert reviewer.client.open(path, method=method, data=form, headers=headers).status_code == 403, path


def test_a_link_from_another_origin_opens_a_page_but_no_file_and_no_action(reviewer):
    link = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}
    statuses = [reviewer.get(HELD + file, headers=link).status_code for file in ("", "report.html", "release/data.csv")]
    assert (statuses, reviewer.post(f"{HELD}approve", link).status_code) == ([200, 403, 403], 403)


def test_no_answer_is_cached_framed_or_scripted(site, reviewer):
    for browser in Browser(site), reviewer:
        for method, path in routes(site):
            headers = browser.client.open(path, method=method).headers
            assert (headers["Cache-Control"], headers["Cross-Origin-Resource-Policy"]) == ("no-store", "same-origin")
            assert re.match("default-src 'none'.*frame-ancestors 'none'", headers["Content-Security-Policy"])


def test_behind_tls_the_cookies_are_secure(store, door, launcher):
    site = review_app(store, door, launcher, "https://review.test", "")
    site.config["SERVER_NAME"] = "review.test"  # for the test client
    answer = Browser(site).post("/login", {"Origin": "https://review.test"}, name="reviewer", password=PASSWORD)
    cookies = answer.headers.getlist("Set-Cookie")
    assert (answer.status_code, len(cookies)) == (303, 2)
    assert all(re.match("__Host-.*; Secure; HttpOnly", cookie) for cookie in cookies)


@pytest.mark.parametrize(
    ("asked", "reached"), [(HELD, HELD), ("/login?next=//other.test", "/"), ("/%2Fother.test/", "/")]
)
def test_a_login_leads_to_the_wanted_page_of_this_site(site, asked, reached):
    (browser := Browser(site)).get(asked)
    assert browser.log_in().location == reached


@pytest.mark.parametrize("ending", ["logout", "removal", "password", "time"])
def test_a_session_ends_in_every_browser_and_for_a_copied_cookie(site, door, clock, reviewer, ending):
    copy, elsewhere, operator = Browser(site), Browser(site), Browser(site)
    name = site.config["SESSION_COOKIE_NAME"]
    copy.client.set_cookie(name, reviewer.client.get_cookie(name).value)
    elsewhere.log_in()
    clock.now += 60
    operator.log_in("operator")
    assert copy.is_logged_in
    {
        "logout": lambda: reviewer.post("/logout"),
        "removal": lambda: door.accounts.remove("reviewer"),
        "password": lambda: door.accounts.set_password("Reviewer", PASSWORD),
        "time": lambda: setattr(clock, "now", logins.SESSION_SECONDS),
    }[ending]()
    assert [each.is_logged_in for each in (reviewer, copy, elsewhere, operator)] == [False, False, False, True]


@pytest.mark.parametrize("name", ["reviewer", "nobody"])
def test_failed_logins_are_slowed_whether_or_not_the_name_exists(site, clock, name):
    waits = []
    assert [Browser(site).log_in(name, "wrong").status_code for _ in range(2)] == [401, 401]
    for _ in range(6):
        assert Browser(site).log_in(name, "wrong").status_code == 401
        waits.append(int(Browser(site).log_in(f" {name.upper()}").headers["Retry-After"]))
        clock.now += waits[-1]
    assert waits == [2, 4, 8, 16, 30, 30]
    assert Browser(site).log_in().status_code == 303


def test_parallel_guesses_are_slowed_and_keep_no_familiar_browser_out(site, reviewer):
    reviewer.post("/logout")
    with ThreadPoolExecutor(12) as pool:
        statuses = sorted(pool.map(lambda _: Browser(site).log_in(password="wrong").status_code, range(12)))
    assert statuses == [401] * 3 + [429] * 9
    assert (Browser(site).log_in().status_code, reviewer.log_in().status_code) == (429, 303)


def test_only_the_report_and_the_held_files_are_served(store, reviewer):
    (run,) = store.runs("held")
    assert reviewer.get(f"{HELD}release/data.csv").data == (run.staged / "data.csv").read_bytes()
    assert reviewer.get(f"{HELD}release/report.html").mimetype == "text/html"
    (run.staged / "notes.txt").write_text("not listed")
    for file in run.staged / "data.csv", run.report:
        file.unlink()
        file.symlink_to(run.folder / "seed.json")
    others = ["seed.json", "metrics.json", "candidates/population.parquet", "report.html", "../../.key.json"]
    others += [f"release/{file}" for file in ("notes.txt", "data.csv", "../seed.json", "..%2Fseed.json", "..")]
    for path in [*(HELD + other for other in others), "/runs/.ledger/held/", "/runs/withdrawn/withdrawn/"]:
        assert reviewer.get(path).status_code == 404, path


def test_a_decision_is_recorded_under_the_name_that_logged_in(site, store):
    (browser := Browser(site)).log_in("REVIEWER ")
    assert "population is independent by construction, but was inconclusive" in browser.page(HELD).text
    assert "Give a reason for the rejection" in browser.act(f"{HELD}reject", reason=" ")
    assert "Approved by reviewer" in browser.act(f"{HELD}approve", by="someone else", reason="<i>sound</i>")
    approval = entry_of(store, "held").approval
    assert (approval.by, approval.reason) == ("reviewer", "<i>sound</i>")
    assert "published already" in browser.act(f"{HELD}reject", reason="too late")
    assert browser.get(f"{HELD}release/data.csv").status_code == 404
    store.runs("held")[0].report.write_text(OLD_REPORT)  # as an older popmask leaves it
    report = browser.page(f"{HELD}report.html").text
    assert re.search("was approved, and published.*Approved by reviewer.*<i>sound</i>.*Do not share", report, re.DOTALL)
    assert "until you decide" not in report


def test_the_starter_may_reject_but_not_approve(store, reviewer):
    store.ledger.save(entry_of(store, "held").model_copy(update={"barred_approver": "Re Viewer"}))
    assert "Someone else must approve it" in reviewer.act(f"{HELD}approve")
    assert "Rejected by reviewer" in reviewer.act(f"{HELD}reject", reason="wrong year")
    assert not (store.public / "held").exists()


def test_a_version_is_withdrawn_without_its_run_or_its_ledger(store, reviewer):
    first = "/versions/grown/20261229T164202Z/withdraw"
    shutil.rmtree(store.private / "grown")
    assert "provenance was not kept" in reviewer.page("/versions/").find(action=first).find_parent("li").text
    assert "Give a reason for the withdrawal" in reviewer.act(first)
    assert "Withdrew grown 20261229T164204Z too" in reviewer.act(first, reason="wrong units")
    assert entry_of(store, "grown").withdrawal.by == "reviewer"
    assert "has no published version" in reviewer.act("/versions/../cells/withdraw", reason="why")

    shutil.rmtree(store.ledger.folder)
    assert "Restore it from a backup" in reviewer.page("/").text
    cells = reviewer.page("/versions/").find(action=re.compile("cells"))["action"]
    assert "Withdrew cells" in reviewer.act(cells, reason="wrong units")
    assert [*store.public.glob("grown/*"), *store.public.glob("cells/*")] == []


def test_a_run_in_a_bucket_is_reviewed(store, door, launcher, bucket):
    remote = Store.at(bucket.url)
    remote.root.fs.put(f"{store.root}/", remote.root.path, recursive=True)
    (browser := Browser(review_app(remote, door, launcher, URL, ""))).log_in()
    assert browser.get(f"{HELD}release/data.csv").data == (store.runs("held")[0].staged / "data.csv").read_bytes()
    assert "Approved by reviewer" in browser.act(f"{HELD}approve")
    assert "Approved by reviewer" in remote.runs("held")[0].report.read_text()


def test_each_run_is_listed_with_its_state_and_has_a_page(store, launcher, reviewer):
    def add(name, state=None, has_work=False, **keys):
        run = Run(store.private / name / "20270101T000000Z-abcdef")
        flow_run = state and str(launcher.add(state))
        run.save(RunRecord(name=name, run=run.id, started=datetime.now(UTC), flow_run=flow_run, **keys))
        if has_work:
            run.work.mkdir()

    add("running", Running(), has_work=True)
    add("interrupted", Crashed(), has_work=True)
    add("unfinished", has_work=True)
    add("failed", Failed(message="Flow run encountered an exception: InputError: No such column."))
    add("refused", outcome="refused", refusal="swap failed range")
    add("dry", outcome="dry run", remark="this was a dry run")
    add("repeated", outcome="held", awaiting="20260101T000000Z-abcdef")
    reviewer.post("/start/job")
    reviewer.post("/start/job", kind="real")
    assert launcher.starts == [("job", "reviewer", True), ("job", "reviewer", False)]
    (store.runs("hidden")[0].folder / "metrics.json").write_text("{")

    rows = [title for title in reviewer.page("/").select("h3") if title.a]
    found = {row.a.text: row.span.text for row in rows}
    named = "held", "running", "interrupted", "unfinished", "failed", "refused", "repeated", "withdrawn"
    others = {"dry": "dry run", "job": "queued", "hidden": "unreadable"}
    published = dict.fromkeys(["cells", "grown", "private"], "published")
    assert (rows[0].a.text, found) == ("held", {name: name for name in named} | others | published)
    pages = {row.a.text: reviewer.page(row.a["href"]) for row in rows if row.a.text != "hidden"}
    assert {name: page.h1.span.text for name, page in pages.items()} | {"hidden": "unreadable"} == found
    assert {name for name, page in pages.items() if page.select("[http-equiv=refresh]")} == {"running", "job"}
    assert pages["failed"].main.p.text == "No such column."


def test_a_superseded_run_says_why_and_can_only_be_rejected(store, reviewer):
    later = {"version": "20270101T000000Z", "run": "later", "state": State.PUBLISHED, "request": None}
    store.ledger.save(entry_of(store, "held").model_copy(update=later))
    page = reviewer.page(HELD)
    assert (page.h1.span.text, "the config has changed" in page.text) == ("superseded", True)
    assert [form["action"] for form in page.main.select("form")] == [f"{HELD}reject"]


def test_errors_show_only_popmasks_own_words(site, door, launcher, reviewer, monkeypatch, caplog):
    def fail(error, *_):
        raise error

    monkeypatch.setattr(launcher, "deployments", partial(fail, PopmaskError("Prefect does not answer.")))
    assert re.search("Prefect does not answer.*awaits a decision", reviewer.page("/").text, re.DOTALL)
    monkeypatch.setattr(review, "approve", partial(fail, ValueError("a cell")))
    answer = reviewer.post(f"{HELD}approve")
    assert (answer.status_code, "withheld" in answer.text, "a cell" in answer.text + caplog.text) == (500, True, False)
    door.accounts.file.write_text("{")
    answer = reviewer.get(HELD)
    assert (answer.status_code, "reviewers.json" in answer.text) == (500, False)


def test_accounts_are_managed_by_a_command(tmp_path, monkeypatch):
    def command(*options, password=PASSWORD):
        arguments = ["reviewers", "--out", str(tmp_path / "out"), "--json", *options]
        return json.loads(CliRunner().invoke(app, arguments, input=f"{password}\n").stdout)

    monkeypatch.setattr(accounts, "generate_password_hash", generate_password_hash)
    assert command()["reviewers"] == []
    assert "at least 12" in command("--add", "reviewer", password="short")["error"]
    assert "A name has" in command("--add", "<b>")["error"]
    for name in "the reviewer", "operator", "The  Reviewer":
        file = Path(command("--add", name)["file"])
    assert command("--remove", "OPERATOR")["reviewers"] == ["the reviewer"]
    assert command("--remove", "operator")["exit_status"] == 2
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert ("scrypt:" in file.read_text(), PASSWORD in file.read_text()) == (True, False)
