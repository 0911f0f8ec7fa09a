"""The checks of deploy/check, which installs their tools. Takes an empty folder to work in."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml
from image import Image, build
from process import redis, serving

DEPLOY = Path(__file__).resolve().parents[1]
TOKENS = {name: f"{name}-for-this-check" for name in ("APP_TOKEN", "ADMIN_TOKEN", "METRICS_TOKEN")}
CONFIG = (DEPLOY / "bridge.toml").read_text()
# After shutdown_grace, a process may spend this long on its last outcomes and requests.
WIND_DOWN = 5


def run(*command: str | Path, **options: object) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout}"
    return done.stdout


def check_image(image: Image, env: dict[str, str]) -> None:
    assert image.user.isdigit() and int(image.user), "USER must be a number other than root's"
    installed = run("pip", "freeze", env=image.env).lower().replace("_", "-").splitlines()
    pins = set((DEPLOY.parent / "requirements.txt").read_text().splitlines())
    assert {line for line in installed if "==" in line} == pins, "the image differs from requirements.txt"
    with serving(image, image.entrypoint + image.cmd, CONFIG, env) as service:
        service.request("/v1/jobs", env["APP_TOKEN"], b'{"queue": "mail", "class": "Check"}')
        # These need files that only a complete wheel has.
        for path in ("/v1/admin/status", "/openapi.json", "/"):
            service.request(path, env["ADMIN_TOKEN"])
        assert [service.config[name] for name in ("http", "grpc")] == [f"0.0.0.0:{p}" for p in image.ports]


def read_compose() -> dict:
    return yaml.safe_load(
        run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", env=os.environ | TOKENS)
    )


def check_compose(image: Image, env: dict[str, str]) -> None:
    services = read_compose()["services"]
    for name in ("gateway", "worker"):
        spec = services[name]
        own = spec["environment"] | {"BRIDGE_REDIS_URL": env["BRIDGE_REDIS_URL"]}
        with serving(image, image.entrypoint + spec["command"], CONFIG, own) as service:
            listening = service.config["http"].replace("0.0.0.0", "127.0.0.1")
            _, *probe = spec["healthcheck"]["test"]
            assert listening in probe[-1]
            run(*(word.replace(listening, service.address) for word in probe), env=image.env)
            service.request("/metrics", own["METRICS_TOKEN"])
            assert int(spec["stop_grace_period"].removesuffix("s")) > service.config["grace"] + WIND_DOWN


def check_kubernetes(image: Image, env: dict[str, str]) -> None:
    folder = DEPLOY / "kubernetes"
    files = [
        folder / name for name in yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    ]
    run(Path(sys.executable).with_name("kubernetes-validate"), "--strict", *files)
    objects = [one for file in files for one in yaml.safe_load_all(file.read_text())]
    (config,) = (one["data"]["bridge.toml"] for one in objects if one["kind"] == "ConfigMap")
    deployments = {one["metadata"]["name"]: one for one in objects if one["kind"] == "Deployment"}
    scaled = {
        one["spec"]["scaleTargetRef"]["name"] for one in objects if "scaleTargetRef" in one.get("spec", ())
    }
    assert scaled == deployments.keys()
    for deployment in deployments.values():
        pod = deployment["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert [mount["mountPath"] for mount in container["volumeMounts"]] == [image.workdir]
        own = {variable["name"]: env[variable["name"]] for variable in container["env"]}
        with serving(image, image.entrypoint + container["args"], config, own) as service:
            for port in container["ports"]:
                assert service.config[port["name"]] == f"0.0.0.0:{port['containerPort']}"
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                service.request(container[probe]["httpGet"]["path"])
            service.request("/metrics", own["METRICS_TOKEN"])
            sleep = container["lifecycle"]["preStop"]["sleep"]["seconds"] if "lifecycle" in container else 0
            assert pod["terminationGracePeriodSeconds"] > sleep + service.config["grace"] + WIND_DOWN


def check_systemd(image: Image, env: dict[str, str]) -> None:
    unit = image.root / "resque-bridge.service"
    unit.write_text(image.rebased((DEPLOY / unit.name).read_text()))
    # It exits with 0 after warning of an unknown key.
    assert unit.name not in (complaints := run("systemd-analyze", "verify", unit)), complaints
    settings = dict(re.findall(r"^(\w+)=(.*)$", unit.read_text(), re.MULTILINE))
    with serving(image, shlex.split(settings["ExecStart"]), CONFIG, env) as service:
        assert int(settings["TimeoutStopSec"]) > service.config["grace"] + WIND_DOWN


def check_alerts(image: Image, env: dict[str, str]) -> None:
    folder = DEPLOY / "prometheus"
    run("promtool", "check", "config", "--syntax-only", folder / "prometheus.yml")
    run("promtool", "test", "rules", folder / "alerts_test.yml")
    # A gateway calls no target.
    config = CONFIG + '[routes.hook]\ntarget = "http://127.0.0.1:1"\n'
    with serving(image, [*image.entrypoint, "serve", "--role", "gateway"], config, env) as service:
        metrics = service.request("/metrics", env["METRICS_TOKEN"])
    run("promtool", "check", "metrics", input=metrics)
    cases = yaml.safe_load((folder / "alerts_test.yml").read_text())["tests"]
    tested = {test["alertname"] for case in cases for test in case["alert_rule_test"]}
    manual = (DEPLOY.parent / "docs/operations.md").read_text()
    (group,) = yaml.safe_load((folder / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]:
        name = rule["alert"]
        assert name in tested and f"`{name}`" in manual, f"{name} needs a test and a row in operations.md"
        for metric, selector in re.findall(r"(bridge_\w+)(\{.*?\})?", rule["expr"]):
            series = "\n".join(re.findall(rf"^{metric}[{{ ].*", metrics, re.MULTILINE))
            assert series, f"{name}: the service has no {metric}"
            for label, values in re.findall(r'(\w+)[=!~]+"([^"]+)"', selector):
                for value in values.split("|"):
                    assert f'{label}="{value}"' in series, f"{name}: {metric} has no {label}={value}"


def main(work: Path) -> None:
    image = build(DEPLOY.parent, work)
    with redis(work, read_compose()["services"]["redis"]["command"]) as url:
        for check in (check_image, check_compose, check_kubernetes, check_systemd, check_alerts):
            check(image, TOKENS | {"BRIDGE_REDIS_URL": url})
            print("ok:", check.__name__.removeprefix("check_"), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
