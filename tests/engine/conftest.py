import pytest

from tests import programs
from tests.engines import binary, mirror_of


@pytest.fixture(scope="session")
def plugin_dirs(tmp_path_factory):
    small = {name: binary(name) for name in ("external", "local", "null", "random", "time")}
    return {
        "spliced": programs.PLUGINS,
        "relayed": mirror_of(tmp_path_factory.mktemp("large"), large=True, **small),
    }


@pytest.fixture(params=["spliced", "relayed"])
def either_path(request, plugin_dirs, monkeypatch):
    """Runs a test once for each way in which the host serves a connection."""
    monkeypatch.setenv("TILLAGE_PLUGIN_DIR", str(plugin_dirs[request.param]))
