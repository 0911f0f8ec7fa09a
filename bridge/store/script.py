"""The Lua scripts, put together from scripts/."""

import hashlib
import re
from importlib.resources import files


def _read(name: str) -> str:
    return (files("bridge.store") / "scripts" / f"{name}.lua").read_text(encoding="utf-8")


class Script:
    """`name`.lua, after the prelude and the parts named on its `-- include` line."""

    def __init__(self, name: str) -> None:
        shebang, _, body = _read(name).partition("\n")
        included = re.search(r"^-- include (.*)$", body, re.MULTILINE)
        parts = ["_prelude", *(included[1].split() if included else [])]
        self.source = "\n".join([shebang, *map(_read, parts), body]).encode()
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()
