"""Who may submit what."""

import pytest

from bridge.names import ACTIVE_JOB_WRAPPER
from tests.gateway.callers import HttpCaller, job, refusal
from tests.gateway.sites import TOKENS, running_site, token
from tests.harness.service import run_command, to_toml

MAIL = {"class": "Mail::Digest", "queue": "mail_low"}


@pytest.mark.parametrize(
    "header",
    [None, "Bearer", "Bearer wrong", token("app"), f"Basic {token('app')}", f"Bearer {token('app')}x"],
)
def test_every_call_needs_a_known_token(site, connect, header):
    stranger = connect(site.bridge)
    headers = {"authorization": header} if header else None
    assert refusal(stranger.enqueue, job(), headers).status == 401
    assert refusal(stranger.batch, [job()], headers=headers).status == 401
    assert refusal(stranger.raw, "bytes", b"x", headers).status == 401
    assert refusal(stranger.look_up, "1").status == refusal(stranger.cancel, "1").status == 401
    assert not site.written()
    assert token("app") not in site.bridge.log_text


def test_the_scheme_may_be_in_any_case(site, connect):
    assert connect(site.bridge).enqueue(job(), {"authorization": f"bEARER  {token('app')}"})["id"]


def test_a_token_reaches_only_its_queues_and_classes(site, caller, connect):
    mailer = connect(site.bridge, "mail")
    for change, pointer in [({"queue": "plain"}, "/queue"), ({"class": "Shell"}, "/class")]:
        # What another token was just allowed must not carry over.
        caller.enqueue(MAIL | change)
        site.clear()
        refused = refusal(mailer.enqueue, MAIL | change)
        assert (refused.status, refused.pointers) == (403, [pointer])
        assert refusal(mailer.batch, [MAIL, MAIL | change]).status == 403
        assert not site.written()
    assert mailer.enqueue(MAIL)["queue"] == "mail_low"


def test_raw_entries_need_a_token_for_any_class(site, connect):
    assert refusal(connect(site.bridge, "mail").raw, "bytes", b"x").status == 403


def test_the_class_inside_active_jobs_wrapper_is_the_one_checked(site, connect):
    def wrapped(name, *arguments):
        return {
            "class": ACTIVE_JOB_WRAPPER,
            "queue": "mail",
            "args": [{"job_class": name, "arguments": arguments}],
        }

    mailer = connect(site.bridge, "mail")
    assert refusal(mailer.enqueue, wrapped("Shell")).status == 403
    assert refusal(mailer.enqueue, wrapped("Mail::Welcome", "not a number")).status == 422
    mailer.enqueue(wrapped("Mail::Welcome", 1))
    assert len(site.redis.queue("mail")) == 1


def test_only_health_and_the_description_are_open(site):
    get = site.bridge.http.get
    assert [get(path).status_code for path in ("/healthz", "/readyz", "/openapi.json")] == [200] * 3
    for path in ("/metrics", "/v1/admin/status"):
        assert (get(path).status_code, get(path).headers["www-authenticate"]) == (401, "Bearer")


def test_a_gateway_with_no_way_in_does_not_start(tmp_path, redis):
    config = {"redis": redis.url, "http": "127.0.0.1:0", "grpc": False}
    (tmp_path / "bridge.toml").write_text(to_toml(config))
    result = run_command("serve", cwd=tmp_path)
    assert result.returncode == 2
    assert "resque-bridge secret" in result.stderr


class TestAnonymous:
    @pytest.fixture(scope="class")
    @classmethod
    def open_site(cls, tmp_path_factory):
        with running_site(tmp_path_factory.mktemp("anonymous"), anonymous=True, tokens=TOKENS) as site:
            yield site

    @pytest.fixture
    def page(self, open_site, exits):
        open_site.clear()
        caller = HttpCaller(open_site.bridge.url)
        exits.callback(caller.close)
        return caller

    def test_it_needs_no_token_but_checks_one_that_is_sent(self, open_site, connect):
        assert connect(open_site.bridge).enqueue(job())["id"]
        assert refusal(connect(open_site.bridge, "unknown").enqueue, job()).status == 401
        assert refusal(connect(open_site.bridge, "mail").enqueue, job()).status == 403

    @pytest.mark.parametrize(
        "headers",
        [
            {"origin": "https://evil.example"},
            {"origin": "null"},
            {"origin": "http://localhost:3000", "host": "localhost:8080"},
            {"host": "evil.example"},
            {"host": "evil.example", "origin": "http://evil.example"},
            {"host": "127.0.0.1.evil.example"},
            {"host": "[::1"},
        ],
        ids=str,
    )
    def test_other_sites_pages_are_refused(self, open_site, page, headers):
        assert refusal(page.enqueue, job(), headers).status == 403
        assert refusal(page.call, "DELETE", "/v1/jobs/1", 200, headers=headers).status == 403
        assert not open_site.written()

    @pytest.mark.parametrize("host", ["localhost:8080", "LOCALHOST", "127.0.0.1:1", "[::1]:8080"])
    def test_its_own_pages_are_let_in(self, page, host):
        assert page.enqueue(job(), {"host": host, "origin": f"http://{host}"})["id"]
