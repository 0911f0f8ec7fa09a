import os

import pytest

from bridge.config.load import load_config


@pytest.fixture
def load(tmp_path, monkeypatch):
    """`load(text, **flags)` reads `text` as ./bridge.toml, in an empty folder and a clean environment."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("BRIDGE_")]:
        monkeypatch.delenv(name)

    def read(text=None, **flags):
        if text is not None:
            (tmp_path / "bridge.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(**flags)

    return read
