"""TLS, sockets, logins, Sentinel, and servers that cannot be used."""

import asyncio
import contextlib
import dataclasses
import itertools
import re
import signal
import tempfile
import time
from pathlib import Path

import pytest
import trustme
from redis.exceptions import ConnectionError as RedisConnectionError

from bridge.errors import RedisUnavailableError
from bridge.store import script
from bridge.store.server import UnsupportedRedisError
from bridge.store.writer import Writer
from tests.harness.ports import free_port
from tests.harness.service import run_command
from tests.harness.waiting import until
from tests.store.jobs import carries_a_job, delivered, entry, post, processed, write
from tests.store.replicas import NAME, Certificates, Replicated, Sentinel, sentinel_url

GUIDE = Path(__file__).parents[2] / "docs/guarantees.md"


def certificates(folder, name="127.0.0.1"):
    authority = trustme.CA()
    issued = authority.issue_cert(name)
    files = Certificates(*(str(folder / f"{name}-{kind}.pem") for kind in ("ca", "cert", "key")))
    authority.cert_pem.write_to_path(files.ca)
    issued.cert_chain_pems[0].write_to_path(files.cert)
    issued.private_key_pem.write_to_path(files.key)
    return files


async def test_tls_works_with_a_private_ca_and_a_client_certificate(node, open_store, tmp_path):
    tls = certificates(tmp_path)
    server = node(tls=tls)
    url = f"rediss://127.0.0.1:{server.public_port}"
    await write(Writer(await open_store(url, redis_tls=dataclasses.asdict(tls))), 1)
    assert server.queue("q") == [entry(1)]

    with pytest.raises(RedisUnavailableError, match="certificate verify failed"):
        await (await open_store(url, redis_tls={"cert": tls.cert, "key": tls.key})).ping()
    with pytest.raises(RedisUnavailableError):
        await (await open_store(url, redis_tls={"ca": tls.ca})).ping()


async def test_a_certificate_for_another_name_needs_verify_off(node, open_store, tmp_path):
    tls = certificates(tmp_path, "other.test")
    url = f"rediss://127.0.0.1:{node(tls=tls).public_port}"
    with pytest.raises(RedisUnavailableError, match="mismatch"):
        await (await open_store(url, redis_tls=dataclasses.asdict(tls))).ping()
    await (await open_store(url, redis_tls=dataclasses.asdict(tls) | {"verify": False})).ping()


async def test_a_unix_socket_takes_a_password_and_a_database(node, open_store, exits):
    # A socket's path must be short.
    path = f"{exits.enter_context(tempfile.TemporaryDirectory())}/redis.sock"
    server = node("--unixsocket", path, password="pw")
    await write(Writer(await open_store(f"unix://:pw@{path}?db=3")), 1)
    assert list(server.client.info("keyspace")) == ["db3"]


async def test_a_wrong_password_is_named_and_not_shown(node, open_store, caplog):
    store = await open_store(f"redis://:hunter2@127.0.0.1:{node(password='pw').port}")
    with pytest.raises(RedisUnavailableError, match="invalid username-password") as caught:
        await store.ping()
    assert "hunter2" not in f"{caught.value} {[record.fields for record in caplog.records]}"


def documented_acl():
    command = re.search(r"^redis-cli ACL SETUSER bridge (.*?)\n```", GUIDE.read_text(), re.M | re.S)[1]
    return command.replace("\\", "").replace("'", "").split()


def test_the_documented_acl_is_exactly_what_the_store_uses():
    folder = Path(script.__file__).parent
    lua = "".join(path.read_text() for path in folder.glob("scripts/*.lua"))
    python = "".join(path.read_text() for path in folder.glob("*.py") if path.name != "survey.py")
    words = re.findall(r"'([A-Z]{3,})'", lua) + re.findall(r'\(b?"([A-Z]{4,})"[,)]', python)
    options = {"BYSCORE", "LIMIT", "WITHSCORES", "MAXLEN", "PXAT", "MATCH", "COUNT", "LEFT", "REV"}
    # Anyone may send HELLO, Sentinels have users of their own, and redis-py sends SELECT.
    used = set(words) - options - {"HELLO", "SENTINEL", "READONLY"} | {"SELECT"}
    assert {rule[1:].upper() for rule in documented_acl() if rule.startswith("+")} == used


def test_a_user_with_the_documented_acl_is_refused_nothing(redis, node, serve, webhook):
    redis.client.config_set("repl-diskless-sync-delay", 0)
    redis.public_port = redis.port
    node().follow(redis)
    redis.client.execute_command("ACL", "SETUSER", "bridge", *documented_acl())
    webhook.answer = lambda delivery: 500 if b"[2]" in delivery.body else 200
    route = {"target": webhook.url, "max_attempts": 2, "backoff": {"first": "10ms"}, "rate": "100/s"}
    url = f"redis://bridge:PASSWORD@127.0.0.1:{redis.port}"
    bridge = serve(redis=url, replicas=1, max_queue_length=10, routes={"q": route})

    tracked = post(bridge, 1, delay=0.1, track=True, idempotency_key="k").json()["id"]
    assert post(bridge, 2).status_code == 202
    assert bridge.http.get(f"/v1/jobs/{tracked}?wait=20s").json()["state"] == "succeeded"
    until(lambda: processed(redis) == 2)
    assert bridge.stop() == 0
    assert len(redis.failed()) == 1
    assert redis.client.acl_log() == []


def test_a_command_that_the_acl_lacks_is_logged_as_such(redis, serve, webhook):
    redis.client.execute_command("ACL", "SETUSER", "bridge", *documented_acl(), "-lrange")
    redis.push("q", entry(1))
    url = f"redis://bridge:PASSWORD@127.0.0.1:{redis.port}"
    bridge = serve(redis=url, routes={"q": {"target": webhook.url}})
    until(
        lambda: any(
            re.search("can't run|no permissions", line["reason"]) for line in bridge.logs("Redis error")
        )
    )
    assert redis.queue("q") == [entry(1)]


@pytest.mark.parametrize("db", [0, 1])
def test_redis_cluster_is_refused_by_name_at_start_up(node, tmp_path, db):
    server = node("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    url = f"redis://127.0.0.1:{server.port}/{db}"
    done = run_command("serve", "--role", "worker", "--redis", url, "--http", "127.0.0.1:0", cwd=tmp_path)
    assert done.returncode == 2
    assert "Redis Cluster is not supported" in done.stderr


async def test_a_sentinel_in_the_wrong_place_or_with_another_master_is_named(open_store, tmp_path, exits):
    sentinel = Sentinel(tmp_path, [])
    exits.callback(sentinel.kill)
    with pytest.raises(UnsupportedRedisError, match=r"write redis\+sentinel://"):
        await (await open_store(sentinel.url)).ping()
    with pytest.raises(RedisUnavailableError, match="knows no master named other"):
        await (await open_store(f"redis+sentinel://127.0.0.1:{sentinel.port}/other")).ping()


def test_work_follows_a_failover_under_sentinel_with_passwords_and_tls(serve, webhook, tmp_path, exits):
    tls = certificates(tmp_path)
    redis = exits.enter_context(Replicated(tmp_path, password="data", sentinel_password="watch", tls=tls))
    hosts = ",".join(f"127.0.0.1:{sentinel.public_port}" for sentinel in redis.sentinels)
    bridge = serve(
        redis=f"rediss+sentinel://:data@{hosts}/{NAME}?sentinel_password=watch",
        redis_tls=dataclasses.asdict(tls),
        routes={"q": {"target": webhook.url}},
    )
    assert carries_a_job(bridge, webhook, 1)
    until(lambda: processed(redis.primary) == 1)
    assert post(bridge, 2, "plain").status_code == 202

    # Frozen, so that its sockets stay open and tell nothing.
    redis.primary.process.send_signal(signal.SIGSTOP)
    redis.wait_for_new_primary()
    assert carries_a_job(bridge, webhook, 3)
    assert delivered(webhook) == [1, 3]
    assert redis.primary.queue("plain") == [entry(2)]


async def test_sentinels_that_are_dead_silent_or_wrong_are_passed_over(node, open_store, tmp_path, exits):
    primary, replica = node(), node()
    replica.follow(primary)
    sentinels = []
    for number, named in enumerate([primary, primary, replica, primary]):
        sentinels.append(Sentinel(tmp_path / str(number), [f"monitor {NAME} 127.0.0.1 {named.port} 9"]))
        exits.callback(sentinels[-1].kill)
    sentinels[0].kill()
    sentinels[1].process.send_signal(signal.SIGSTOP)

    await write(Writer(await open_store(sentinel_url(sentinels))), 1)
    # Under Sentinel, one replica has it by the time it is acknowledged.
    assert replica.queue("q") == [entry(1)]


async def test_a_late_reply_does_not_set_the_clock_back(redis, open_store):
    server = (await open_store(redis.url)).server
    server.set_clock(time.time() - 10, asked_at=time.time() - 11)
    assert server.now() == pytest.approx(time.time(), abs=0.5)
    server.set_clock(time.time() + 3600, asked_at=time.time())
    assert server.now() == pytest.approx(time.time() + 3600, abs=0.5)


async def test_a_replica_that_is_away_holds_up_one_write_and_a_planned_failover_loses_none(
    open_store, tmp_path, exits
):
    redis = exits.enter_context(Replicated(tmp_path, replicas=3, sentinel_password="admin"))
    least = re.search(r"`(\+sentinel.*?)`", GUIDE.read_text())[1].split()
    for sentinel in redis.sentinels:
        sentinel.client.execute_command("ACL", "SETUSER", "me", "on", ">pw", *least)
    store = await open_store(sentinel_url(redis.sentinels) + "?sentinel_username=me&sentinel_password=pw")
    writer = Writer(store)
    await write(writer, 0)
    assert [node.queue("q") for node in redis.nodes] == [[entry(0)]] * 4

    redis.nodes[3].kill()
    await write(writer, 1)
    connection = await store.server.connect()
    assert await store.server.replicas_to_wait_for(connection) == 2
    await connection.disconnect()

    # The last one, which the bridge has had no reason to ask so far.
    leader = redis.sentinels[-1]
    until(lambda: sum(replica["is_sdown"] for replica in leader.client.sentinel_slaves(NAME)) == 1)
    redis.ask_for_failover(leader)
    failover = asyncio.create_task(asyncio.to_thread(redis.wait_for_new_primary))
    acknowledged, numbers = [entry(0), entry(1)], itertools.count(2)
    while not failover.done():
        with contextlib.suppress(RedisUnavailableError):
            await write(writer, number := next(numbers))
            acknowledged.append(entry(number))
    await failover
    assert set(acknowledged) <= set(redis.primary.queue("q"))


async def test_a_new_process_loses_no_write_when_the_sentinel_that_fails_over_is_slow(
    open_store, tmp_path, exits
):
    redis = exits.enter_context(Replicated(tmp_path))
    leader = redis.sentinels[-1]

    def promoted():
        # Sentinel ends the connections of the replica that it promotes.
        with contextlib.suppress(RedisConnectionError):
            return any(node.client.role()[0] == b"master" for node in redis.nodes[1:])

    redis.ask_for_failover(leader)
    until(promoted)
    leader.process.send_signal(signal.SIGSTOP)
    asyncio.get_running_loop().call_later(0.9, leader.process.send_signal, signal.SIGCONT)
    acknowledged = []
    with contextlib.suppress(RedisUnavailableError):
        await write(Writer(await open_store(sentinel_url(redis.sentinels))), 1)
        acknowledged.append(entry(1))
    await asyncio.to_thread(redis.wait_for_new_primary)
    assert set(acknowledged) <= set(redis.primary.queue("q"))


@pytest.mark.parametrize(("listed", "fault"), [(3, signal.SIGSTOP), (2, signal.SIGKILL)])
async def test_a_new_process_writes_though_a_replica_and_a_sentinel_are_away(
    open_store, tmp_path, exits, listed, fault
):
    redis = exits.enter_context(Replicated(tmp_path))
    for server in (redis.sentinels[-1], redis.nodes[-1]):
        server.process.send_signal(fault)
    await write(Writer(await open_store(sentinel_url(redis.sentinels[-listed:]))), 1)
    assert redis.nodes[1].queue("q") == [entry(1)]


async def test_a_process_that_only_beats_between_writes_asks_the_sentinels_once(
    open_store, tmp_path, exits, monkeypatch
):
    monkeypatch.setattr("bridge.store.attendance._TRUSTED_FOR", 1.5)
    redis = exits.enter_context(Replicated(tmp_path))
    store = await open_store(sentinel_url(redis.sentinels))
    asked = []
    ask = store.server.sentinels.rule_out_failover
    monkeypatch.setattr(store.server.sentinels, "rule_out_failover", lambda at: asked.append(at) or ask(at))
    await write(Writer(store), 1)
    for _ in range(15):
        await asyncio.sleep(0.2)
        await store.ping()
    await write(Writer(store), 2)
    assert len(asked) == 1


async def test_processes_that_start_during_a_planned_failover_lose_no_write(open_store, tmp_path, exits):
    redis = exits.enter_context(Replicated(tmp_path))
    acknowledged = []

    async def start_and_write(number):
        with contextlib.suppress(RedisUnavailableError):
            await write(Writer(await open_store(sentinel_url(redis.sentinels))), number)
            acknowledged.append(entry(number))

    # Not the first in the URL, which goes on naming the old primary for a while.
    redis.ask_for_failover(redis.sentinels[-1])
    failover = asyncio.create_task(asyncio.to_thread(redis.wait_for_new_primary))
    async with asyncio.TaskGroup() as starts:
        for number in itertools.takewhile(lambda _: not failover.done(), itertools.count()):
            starts.create_task(start_and_write(number))
            await asyncio.sleep(0.05)
    await failover
    assert acknowledged
    assert set(acknowledged) <= set(redis.primary.queue("q"))


@pytest.mark.parametrize(
    ("views", "enough"),
    [
        (["same", "same", "dead"], True),
        (["same", "same", "other"], False),
        (["same", "dead", "dead"], False),
    ],
)
async def test_fewer_replicas_do_only_if_most_sentinels_answer_and_none_names_another_primary(
    redis, node, open_store, tmp_path, exits, views, enough
):
    ports = []
    for number, view in enumerate(views):
        # With nothing in common to watch, the one that differs cannot be put right by the others.
        named = node() if view == "other" else redis
        sentinel = Sentinel(tmp_path / str(number), [f"monitor {NAME} 127.0.0.1 {named.port} 9"])
        exits.callback(sentinel.kill)
        ports.append(sentinel.port)
        if view == "dead":
            sentinel.kill()
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    server = (await open_store(f"redis+sentinel://{hosts}/{NAME}")).server
    connection = await server.connect()
    await connection.disconnect()
    assert await server.make_do_with(connection, 1) is enough
    assert not await server.make_do_with(connection, 0)
