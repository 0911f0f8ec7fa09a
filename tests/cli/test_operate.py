import contextlib
import json
import os
import pty
import socket
import subprocess
import sys
import threading

import pytest
import trustme

from bridge.cli import main
from tests.admin.rig import add_failures, failed_numbers, failure, queued_numbers, running, token
from tests.harness.ports import free_port
from tests.harness.service import COMMAND, environment, to_toml
from tests.harness.waiting import until

# `main` reads sys.argv, which `run` sets.
pytestmark = pytest.mark.filterwarnings("ignore:Cyclopts application invoked without tokens")

TOKENS = {
    "app": token("app-secret"),
    "elsewhere": token({"env": "UNSET_"}, admin=True),
    "ops": token("ops-secret", admin=True),
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    tokens = {name: TOKENS[name] for name in ("app", "ops")}
    routes = {"hook": {"target": f"http://127.0.0.1:{free_port()}"}}
    with running(tmp_path_factory.mktemp("operate"), tokens=tokens, routes=routes) as rig:
        yield rig


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which saves starting one. Returns (exit code, output, errors)."""
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - environment().keys():
        monkeypatch.delenv(name)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["resque-bridge", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def rig(shared, run, tmp_path):
    """With a bridge.toml that names the gateway."""
    port = shared.bridge.address.partition(":")[2]
    (tmp_path / "bridge.toml").write_text(to_toml({"http": f"0.0.0.0:{port}", "tokens": TOKENS}))
    return shared.clean()


@pytest.fixture
def canned():
    """`canned(reply)` gives the address of a server that sends those bytes once."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer(reply):
            with server.accept()[0] as connection:
                connection.sendall(reply)
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(65536):
                    pass

        def start(reply):
            threading.Thread(target=answer, args=(reply,), daemon=True).start()
            return f"http://127.0.0.1:{server.getsockname()[1]}"

        yield start


def rows(output):
    return [line.split() for line in output.splitlines()]


def test_status_is_a_table_or_json(rig, run):
    rig.redis.push("mail", *range(1234))
    code, output, _ = run("status")
    assert code == 0
    assert ["hook", "no", "process", "0", "0", "0", "0", "16", "0"] in rows(output)
    assert ["mail", "-", "1,234", "0", "0", "0"] in rows(output)
    assert json.loads(run("status", "--json")[1])["queues"][1]["length"] == 1234


def test_pause_and_resume_show_in_status(rig, run):
    assert run("pause", "hook") == (0, "hook is paused\n", "")
    assert "paused" in run("status")[1]
    assert json.loads(run("resume", "hook", "--json")[1]) == {"route": "hook", "paused": False}
    assert "paused" not in run("status")[1]


def test_retry_now_and_release_say_how_many_they_moved(serve, redis, webhook, run):
    old = serve(routes={"hook": {"target": webhook.url, "backoff": {"first": "1h"}}}, grpc=False)
    webhook.answer = lambda delivery: 500
    redis.push("hook", "one", "two")
    until(lambda: len(old.logs("job will be retried")) == 2)
    assert run("retry-now", "hook", webhook.deliveries[0].id, "--url", old.url)[:2] == (0, "1 job due now\n")
    until(lambda: len(old.logs("job will be retried")) == 3)
    assert run("retry-now", "hook", "--url", old.url)[1] == "2 jobs due now\n"
    until(lambda: len(old.logs("job will be retried")) == 5)
    old.kill()

    new = serve(grpc=False)
    assert "resque-bridge release hook" in run("status", "--url", new.url)[1]
    assert run("release", "hook", "--url", new.url)[:2] == (0, "2 jobs put back on hook\n")
    assert sorted(redis.queue("hook")) == [b"one", b"two"]


def test_list_follows_pages_up_to_its_limit(rig, run):
    add_failures(rig.redis, *(failure(n, "AB"[n % 2]) for n in range(700)))
    page = json.loads(run("failed", "list", "--class", "B", "--limit", 300, "--json")[1])
    assert [json.loads(job["payload"])["args"][0] for job in page["jobs"]] == [*range(699, 99, -2)]
    output = run("failed", "list", "--until", "2020-01-05T09:00:00+02:00")[1]
    assert rows(output)[1][1:] == ["2020-01-05", "07:00:00", "mail", "B", "RuntimeError:", "boom"]
    assert "25 shown of 700" in output


def test_ids_from_the_list_show_retry_and_delete_their_jobs(rig, run):
    add_failures(rig.redis, *map(failure, range(4)))
    three, two, one, _ = (row[0] for row in rows(run("failed", "list")[1])[1:5])
    assert '{"class":"Mail","args":[2]}' in run("failed", "show", two)[1]
    assert run("failed", "retry", one, three)[:2] == (0, "2 jobs retried\n")
    code, output, errors = run("failed", "delete", one, two)
    assert (code, output, f"{one}: no failed job has this id" in errors) == (1, "1 job deleted\n", True)
    assert (queued_numbers(rig.redis), failed_numbers(rig.redis)) == ([1, 3], [0])


def test_bulk_commands_count_first_on_a_dry_run(rig, run):
    add_failures(
        rig.redis, failure(0), failure(1, queue="other"), failure(2, retried_at="2020/01/05 08:00:00")
    )
    assert run("failed", "retry", "--queue", "mail", "--dry-run")[1].startswith(
        "1 job would be retried; 1 skip"
    )
    assert failed_numbers(rig.redis) == [0, 1, 2]
    assert json.loads(run("failed", "retry", "--queue", "mail", "--json")[1])["done"] == 1
    assert run("failed", "delete", "--all") == (0, "2 jobs deleted\n", "")
    assert (queued_numbers(rig.redis), rig.redis.failed()) == ([0], [])


@pytest.mark.parametrize(
    "arguments",
    [(), ("--queue", "", "--class", "Mail"), ("ID", "--all"), ("ID", "--dry-run"), ("--dry-run",)],
)
def test_an_unclear_delete_does_nothing(rig, run, arguments):
    add_failures(rig.redis, failure(0))
    entry = json.loads(run("failed", "list", "--json")[1])["jobs"][0]["id"]
    assert run("failed", "delete", *(entry if word == "ID" else word for word in arguments))[0] == 2
    assert failed_numbers(rig.redis) == [0]


def test_other_peoples_text_stays_text(rig, run):
    text = "[red]:smile:[/x]\x1b[2J\x9b\u202e\n"
    add_failures(rig.redis, failure(0, text, queue=text, error=text, worker=text, backtrace=[text]))
    rig.redis.push(text, "job")
    entry = json.loads(run("failed", "list", "--json")[1])["jobs"][0]["id"]
    for command in (["status"], ["failed", "list"], ["failed", "show", entry]):
        table, as_json = run(*command)[1], run(*command, "--json")[1]
        assert r"[red]:smile:[/x]\x1b[2J\x9b\u202e\n" in table
        assert (table + as_json).replace("\n", "").isprintable()


def test_a_flag_beats_the_environment_which_beats_the_file(rig, run, monkeypatch):
    monkeypatch.setenv("BRIDGE_TOKEN", "app-secret")
    code, _, errors = run("status")
    assert (code, "admin = true" in errors, "app-secret" in errors) == (1, True, False)
    assert run("status", "--token", "ops-secret")[0] == 0
    monkeypatch.setenv("BRIDGE_TOKEN", "")
    monkeypatch.setenv("BRIDGE_URL", nowhere := f"http://127.0.0.1:{free_port()}")
    assert f"no answer from {nowhere}: Connection refused" in run("status")[2]
    monkeypatch.setenv("http_proxy", nowhere)
    assert run("status", "--url", rig.bridge.url + "/")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("pause", "hok"), 1, "did you mean `hook`"),
        (("release", "hook"), 1, "still takes this queue"),
        (("failed", "list", "--since", "yesterday"), 1, "an age such as"),
        (("status", "--url", "127.0.0.1:1"), 2, "must be like http://"),
        (("status", "--url", "http://me:hidden@127.0.0.1:1"), 2, "must be like http://"),
        (("status", "--token", "hidden\nmore"), 2, "one line"),
        (("status", "--url", "https://127.0.0.1:1", "--ca", "none.pem"), 2, "cannot read none.pem"),
        (("status", "--url", "https://127.0.0.1:1", "--cert", "none.pem"), 2, "No such file"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(rig, run, arguments, code, words):
    got, output, errors = run(*arguments)
    assert (got, output, words in errors, "hidden" in errors) == (code, "", True, False)


def test_a_redirect_is_not_followed(rig, run, canned):
    location = f"{rig.bridge.url}/v1/admin/status"
    code, _, errors = run(
        "status", "--url", canned(f"HTTP/1.1 307 Moved\r\nlocation: {location}\r\n\r\n".encode())
    )
    assert (code, "answered 307" in errors) == (1, True)


@pytest.mark.parametrize("ending", [b"", b'{"error":{"detail":"Redis is unavailable"}}\n'])
def test_a_bulk_call_that_is_cut_off_fails_and_says_how_far_it_got(run, canned, ending):
    progress = b'{"scanned":9,"matched":9,"done":4,"skipped":0,"finished":false}\n'
    code, _, errors = run(
        "failed", "retry", "--all", "--url", canned(b"HTTP/1.1 200 OK\r\n\r\n" + progress + ending)
    )
    assert (code, "stopped after at least 4" in errors) == (1, True)


def test_tls_works_with_a_private_ca_or_the_files_own_certificate(serve, run, tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("server", "client", "other"):
        issued = ca.issue_cert("localhost")
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.pem")
        ca.cert_pem.write_to_path(tmp_path / f"{name}.pem", append=True)
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    files = {"cert": "server.pem", "key": "server.key", "client_ca": "ca.pem"}
    tls = {key: str(tmp_path / name) for key, name in files.items()}
    port = free_port()
    bridge = serve("gateway", tls=tls, http=f"127.0.0.1:{port}", grpc=False)
    url, identity = ("--url", f"https://localhost:{port}"), ("--cert", "client.pem", "--key", "client.key")

    assert run("status", *url, "--ca", "ca.pem", *identity)[0] == 0
    assert "give --ca" in run("status", *url, *identity)[2]
    assert "give --cert" in run("status", *url, "--ca", "ca.pem")[2]
    assert run("status", "--config", bridge.config_file, *identity)[0] == 0
    (tmp_path / "bridge.toml").write_text(
        to_toml({"http": bridge.address, "tls": tls | {"cert": "other.pem"}})
    )
    assert "not trusted" in run("status", *identity)[2]


def test_a_terminal_gets_progress_apart_from_the_result(rig, tmp_path):
    add_failures(rig.redis, *map(failure, range(1000)))
    screen, terminal = pty.openpty()
    command = [*COMMAND, "failed", "retry", "--all"]
    options = {"cwd": tmp_path, "env": environment(TERM="xterm"), "stdout": subprocess.PIPE}
    with subprocess.Popen(command, stderr=terminal, **options) as process, open(screen, "rb", 0) as reader:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := reader.read(65536):
                shown += chunk
        assert process.stdout.read() == b"1,000 jobs retried\n"
    assert b"1,000 of 1,000" in shown


def test_an_operators_command_loads_none_of_the_servers_libraries(rig, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "bridge", "status"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "http.client" in loaded
    assert not loaded & {"redis", "grpc", "starlette", "uvloop", "pyreqwest"}
