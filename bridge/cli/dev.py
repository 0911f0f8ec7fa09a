"""`dev`: the service, a private Redis and a sample worker, all on loopback."""

import contextlib
from pathlib import Path

import msgspec

from bridge.cli import sample_worker
from bridge.cli.private_redis import private_redis
from bridge.config.fields import Address, Secret, Target, is_loopback
from bridge.config.load import build_config, load_config
from bridge.config.model import Config, Route
from bridge.errors import ConfigError
from bridge.gateway.http_listener import HttpListener
from bridge.logs import configure_logging
from bridge.service import Service

_DEMO = "demo"
_WELCOME = """
resque-bridge is running. Ctrl-C stops it; its data stays in ./.bridge/.

  Dashboard  http://{http}/
  HTTP       http://{http}/v1/jobs
  gRPC       {grpc}
  Redis      redis://127.0.0.1:{port}/0
  Routes     {routes}

Try these in another terminal. With the sample worker, Hello succeeds, Flaky is retried,
Broken is buried, and Slow takes five seconds.

  curl http://{http}/v1/jobs -d '{{"queue":"demo","class":"Hello","args":["world"]}}'
  curl http://{http}/v1/jobs -d '{{"queue":"demo","class":"Flaky"}}'
  curl http://{http}/v1/jobs -d '{{"queue":"demo","class":"Broken"}}'
  redis-cli -p {port} rpush {namespace}:queue:demo '{{"class":"Slow","args":[]}}'
"""


async def run_dev(file: Path | None, target: str | None, http: str | None, grpc: str | None) -> None:
    configure_logging()
    config = _local_config(file, http, grpc)
    try:
        demo_target = Target.parse(target) if target else None
    except ValueError as error:
        raise ConfigError(f"--target: {error}") from None
    owner = config.route_of_queue.get(_DEMO)
    async with contextlib.AsyncExitStack() as exits:
        if demo_target is None and owner is None:
            sample = HttpListener(sample_worker.app, None, Address("127.0.0.1", 0), None)
            sample.limit_shutdown(1)
            await exits.enter_async_context(sample.listening())
            demo_target = Target(f"http://{sample.address}/")
        if demo_target and owner:
            route = config.routes[owner]
            route.target, route.tls = demo_target, route.tls if demo_target.is_tls else None
        elif demo_target:
            name = f"{_DEMO}-sample" if _DEMO in config.routes else _DEMO
            config.routes = config.routes | {name: Route(target=demo_target, queues=[_DEMO])}
        port = await exits.enter_async_context(private_redis(Path(".bridge")))
        config.redis = Secret(f"redis://127.0.0.1:{port}/0")
        service = Service(config, "all")

        def welcome() -> None:
            text = _WELCOME.format(
                http=service.http.address,
                grpc=service.grpc.address if service.grpc else "off",
                port=port,
                namespace=config.namespace,
                routes=", ".join(f"{name} → {route.target}" for name, route in config.routes.items()),
            )
            print(text, flush=True)

        await service.run(welcome)


def _local_config(file: Path | None, http: str | None, grpc: str | None) -> Config:
    """The file's classes, routes and limits, without its listeners, tokens or Redis."""
    flags = {key: value for key, value in (("http", http), ("grpc", grpc)) if value}
    local = build_config({"anonymous": True, **flags}, Path())
    for key, address in (("http", local.http), ("grpc", local.grpc)):
        if address and not is_loopback(address.host):
            raise ConfigError(f"--{key}: `dev` takes jobs from anyone, so it listens only on loopback")
    own = ("http", "grpc", "anonymous", "tokens", "tls", "redis_tls", "replicas")
    return msgspec.structs.replace(load_config(file), **{key: getattr(local, key) for key in own})
