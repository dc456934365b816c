"""Keeps every test on loopback and away from the developer's own configuration."""

import os

import pytest
from hypothesis import settings

from tests import programs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_sessionstart():
    programs.install()


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """A folder that all of this run's workers see."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory, shared):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("TF_", "TOFU_", "TILLAGE_", "AWS_", "XDG_", "GIT_CONFIG")):
                patch.delenv(name)
        path = [programs.TOFU.parent, programs.TERRAFORM.parent, programs.SERVICES, os.environ["PATH"]]
        for name, value in {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": tmp_path_factory.mktemp("home"),
            "TILLAGE_TEST_PROGRAMS": programs.ROOT,
            "TILLAGE_CACHE_DIR": shared / "cache",
            "TILLAGE_PLUGIN_DIR": programs.PLUGINS,
            "TILLAGE_TOFU_MIRROR": "http://127.0.0.1:1",
            "TILLAGE_TERRAFORM_MIRROR": "http://127.0.0.1:1",
            "CHECKPOINT_DISABLE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "GIT_AUTHOR_NAME": "Test",
            "GIT_AUTHOR_EMAIL": "test@example.invalid",
            "GIT_COMMITTER_NAME": "Test",
            "GIT_COMMITTER_EMAIL": "test@example.invalid",
        }.items():
            patch.setenv(name, str(value))
        yield
