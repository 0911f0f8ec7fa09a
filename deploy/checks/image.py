"""Replays the Dockerfile's steps in a folder, with this machine's Python as the base image."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

# What pip needs to reach its index. Nothing else of the caller's environment gets in.
_KEPT = re.compile(r"HOME|PIP_.*|SSL_CERT_.*|(https?|no)_proxy", re.IGNORECASE)


@dataclass
class Image:
    """One stage. Its absolute paths all lie under `root`."""

    root: Path
    env: dict[str, str]
    workdir: str = "/"
    user: str = "0"
    ports: list[int] = field(default_factory=list)
    entrypoint: list[str] = field(default_factory=list)
    cmd: list[str] = field(default_factory=list)

    def rebased(self, text: str) -> str:
        return re.sub(r"/(opt|etc|usr/src)/resque-bridge", lambda match: f"{self.root}{match[0]}", text)

    def path(self, name: str) -> Path:
        return self.root / Path(self.workdir, name).relative_to("/")


def build(project: Path, work: Path) -> Image:
    context = _context(project, work / "context")
    stages: dict[str, Path] = {}
    image = Image(work, {})
    text = (project / "deploy/Dockerfile").read_text().replace("\\\n", "")
    for instruction, rest in re.findall(r"^([A-Z]+) (.*)$", text, re.MULTILINE):
        match instruction, rest.split():
            case "FROM", [base, *alias]:
                version = "{}.{}".format(*sys.version_info)
                assert base == f"python:{version}-slim", f"{base} cannot be replayed on Python {version}"
                if alias:
                    stages[alias[1]] = work / alias[1]
                else:
                    # A venv knows its own path, so each stage is built at the same one.
                    image.root.rename([*stages.values()][-1])
                env = {name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)}
                image = Image(work / "root", env | {"PATH": f"{sys.base_prefix}/bin:{os.defpath}"})
            case "WORKDIR", [folder]:
                image.workdir = folder
                image.path(".").mkdir(parents=True)
            case "COPY", [flag, source, target] if flag.startswith("--from="):
                stage = stages[flag.removeprefix("--from=")]
                image.path(target).parent.mkdir(parents=True, exist_ok=True)
                (stage / source.lstrip("/")).move(image.path(target))
            case "COPY", [*sources, target]:
                for source in sources:
                    (context / source).copy(image.path(target + source if target.endswith("/") else target))
            case "ARG" | "ENV", [setting]:
                name, _, value = setting.partition("=")
                image.env[name] = Template(image.rebased(value.strip('"'))).substitute(image.env)
            case "RUN", _:
                subprocess.run(
                    image.rebased(rest), shell=True, check=True, cwd=image.path("."), env=image.env
                )
            case "USER", [user]:
                image.user = user.partition(":")[0]
            case "EXPOSE", ports:
                image.ports += map(int, ports)
            case "ENTRYPOINT" | "CMD", _:
                setattr(image, instruction.lower(), json.loads(rest))
            case _:
                raise NotImplementedError(f"cannot replay: {instruction} {rest}")
    return image


def _context(project: Path, target: Path) -> Path:
    """What .dockerignore lets through: the last pattern that matches a path, or a parent of it, decides."""
    patterns = re.findall(r"^(!?)([^#\n].*)$", (project / ".dockerignore").read_text(), re.MULTILINE)

    def ignored(folder: str, names: list[str]) -> list[str]:
        def is_ignored(path: Path) -> bool:
            paths = [path, *path.parents[:-1]]
            verdicts = [not keep for keep, glob in patterns if any(one.full_match(glob) for one in paths)]
            return bool(verdicts) and verdicts[-1]

        return [name for name in names if is_ignored(Path(folder, name).relative_to(project))]

    return shutil.copytree(project, target, ignore=ignored)
