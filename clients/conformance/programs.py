"""How to run each client and example, as clients/test installed it."""

import os
from pathlib import Path

CLIENTS = Path(__file__).parent.parent
INSTALLED = Path(os.environ["INSTALLED"])
TYPESCRIPT = INSTALLED / "typescript"
SCHEMES = ["http", "grpc"]


def python(scheme):
    return [INSTALLED / f"python-{scheme}/bin/python", "-W", "error::ResourceWarning"]


def examples(role):
    """By (language, scheme), the command of the example `producer` or `worker`."""
    return {
        **{("python", s): [*python(s), CLIENTS / f"python/examples/{role}.py"] for s in SCHEMES},
        **{("typescript", s): ["node", TYPESCRIPT / f"{role}.ts"] for s in SCHEMES},
        ("go", "grpc"): [INSTALLED / "go/bin" / role],
        ("ruby", "grpc"): ["ruby", CLIENTS / f"ruby/{role}.rb"],
        ("php", "http"): ["php", CLIENTS / f"php/{role}.php"],
    }


PRODUCERS = examples("producer") | {("curl", "http"): [CLIENTS / "curl/producer.sh"]}
WORKERS = examples("worker")
HELPERS = [kind for kind in WORKERS if kind[0] in ("python", "typescript")]
DRIVERS = {
    **{(m, s): [*python(s), CLIENTS / "conformance/drive.py", m] for m in ("sync", "async") for s in SCHEMES},
    **{("typescript", s): ["node", TYPESCRIPT / "drive.ts"] for s in SCHEMES},
}


def worker_command(kind, port):
    if kind[0] == "php":
        return ["php", "-S", f"127.0.0.1:{port}", WORKERS[kind][-1]]
    return [*WORKERS[kind], f"{kind[1]}://127.0.0.1:{port}"]
