import os
import threading

import pytest

from tests.engine.install.mirror import Mirror
from tillage.engine.install.select import select_engine


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Every source of engines is an empty loopback mirror, and PATH has none."""
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        (tmp_path / "keys.asc").write_text(str(server.key.extract_certificate()))
        monkeypatch.setenv("TILLAGE_RELEASE_KEYS", str(tmp_path / "keys.asc"))
        monkeypatch.setenv("TILLAGE_CONDA_CHANNEL", f"{server.url}/conda")
        monkeypatch.setenv("TILLAGE_TOFU_MIRROR", f"{server.url}/tofu")
        monkeypatch.setenv("TILLAGE_TERRAFORM_MIRROR", f"{server.url}/terraform/")
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.setenv("no_proxy", ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"])))
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def select(cache, mirror):
    def select(name="tofu", *, wanted=None, files=None, required=(), pinned=None, progress=None, **more):
        return select_engine(
            name,
            wanted_version=wanted,
            version_files=files or {},
            required=required,
            pinned_version=pinned,
            cache=cache,
            progress=progress,
            **more,
        )

    return select
