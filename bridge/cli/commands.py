"""The commands that run the service or reach Redis themselves. operate.py adds those that call a gateway."""

import base64
import secrets
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from bridge.cli import operate


def _version() -> str:
    from importlib.metadata import version

    return version("resque-bridge")


app = App(
    name="resque-bridge",
    version=_version,
    help="Submit Resque jobs over HTTP and gRPC, and forward them to workers in any language.",
    default_parameter=Parameter(negative=()),
)
app.update(operate.app)

ConfigFile = Annotated[
    Path | None, Parameter(metavar="FILE", help="The config file. Else BRIDGE_CONFIG, else ./bridge.toml.")
]
RedisURL = Annotated[
    str | None, Parameter(metavar="URL", help="Redis's URL. Else BRIDGE_REDIS_URL, else the file's.")
]
Http = Annotated[str | None, Parameter(metavar="HOST:PORT", help="Where to listen for HTTP.")]
Grpc = Annotated[str | None, Parameter(metavar="HOST:PORT", help="Where to listen for gRPC, or false.")]
Role = Annotated[
    Literal["all", "gateway", "worker"],
    Parameter(
        metavar="ROLE",
        help="A gateway takes jobs. A worker runs routes, and listens only for health and metrics.",
    ),
]


@app.command
def serve(
    *,
    config: ConfigFile = None,
    redis: RedisURL = None,
    http: Http = None,
    grpc: Grpc = None,
    role: Role = "all",
) -> None:
    """Run the service."""
    import uvloop

    from bridge.config.load import load_config
    from bridge.logs import configure_logging
    from bridge.service import Service

    async def run() -> None:
        await Service(load_config(config, redis=redis, http=http, grpc=grpc), role).run()

    configure_logging()
    uvloop.run(run())


@app.command
def dev(
    *,
    target: Annotated[
        str | None, Parameter(metavar="URL", help="Send the queue `demo` to your worker, not the sample.")
    ] = None,
    config: ConfigFile = None,
    http: Http = None,
    grpc: Grpc = None,
) -> None:
    """Run on loopback with a private Redis and a sample worker, for a first look and local work."""
    import uvloop

    from bridge.cli.dev import run_dev

    uvloop.run(run_dev(config, target, http, grpc))


@app.command
def check(*, config: ConfigFile = None, redis: RedisURL = None, role: Role = "all") -> int:
    """Validate the configuration, try Redis and each target, and say what may bite."""
    import uvloop

    from bridge.cli.check import run_check
    from bridge.config.load import load_config

    return uvloop.run(run_check(load_config(config, redis=redis), role))


@app.command(
    usage="resque-bridge enqueue QUEUE CLASS [ARGS_JSON]\n       resque-bridge enqueue --file JOBS.jsonl"
)
def enqueue(
    queue: Annotated[str | None, Parameter(help="The queue.")] = None,
    class_name: Annotated[str | None, Parameter(name="CLASS", help="The job's class.")] = None,
    args_json: Annotated[str, Parameter(help="Its arguments, as a JSON array.")] = "[]",
    /,
    *,
    file: Annotated[
        str | None,
        Parameter(
            metavar="FILE", help="JSON Lines, a job on each; - for standard input.", allow_leading_hyphen=True
        ),
    ] = None,
    config: ConfigFile = None,
    redis: RedisURL = None,
) -> int:
    """Submit a job, or a file of them, straight to Redis through the gateway's validation."""
    import uvloop

    from bridge.cli import enqueue as submit
    from bridge.config.load import load_config

    if (file is None) == (queue is None) or (queue and not class_name):
        app.error_console.print(
            "Give QUEUE CLASS [ARGS_JSON], or --file JOBS.jsonl.", markup=False, highlight=False
        )
        return 2
    settings = load_config(config, redis=redis)
    if file is not None:
        return uvloop.run(submit.enqueue_file(settings, file))
    return uvloop.run(submit.enqueue_one(settings, queue, class_name, args_json))


@app.command
def secret() -> None:
    """Print a new secret, for signing webhooks or as a token."""
    print("whsec_" + base64.b64encode(secrets.token_bytes(33)).decode())
