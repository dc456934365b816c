"""What a run's processes are given: a site and an environment, and nothing of the runner's own."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from tillage.engine.cache import cache_dir
from tillage.errors import TillageError, UsageError
from tillage.runner.settings import RunnerSettings
from tillage.sandbox.bubblewrap import Bubblewrap, Confined
from tillage.sandbox.site import Site

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# These would point every stack at one state, or change which plan is made or applied.
_RESERVED = ("TILLAGE_", "TF_WORKSPACE", "TF_DATA_DIR", "TF_CLI_ARGS", "TF_REATTACH", "TF_HTTP_ADDRESS")


class Confinement:
    def __init__(self, settings: RunnerSettings) -> None:
        for name in settings.pass_env:
            if name.startswith(_RESERVED):
                raise UsageError(f"--pass-env {name}: this variable cannot be given to runs")
            if name not in os.environ:
                raise UsageError(f"--pass-env {name}: it is not set in the runner's environment")
        self.engine_options: tuple[str, ...] = ()
        self.secrets: tuple[str, ...] = ()
        self._passed = {name: os.environ[name] for name in settings.pass_env}
        # The engine must trust the server, which holds its state, as the runner does.
        authorities = os.environ.get("SSL_CERT_FILE", "")
        self._authorities = authorities if os.path.isfile(authorities) else None
        self._bubblewrap = None if settings.unconfined else _working_bubblewrap(settings)

    @property
    def passed(self) -> dict[str, str]:
        return dict(self._passed)

    def site(self, source: Path, tmp: Path, scratch: Path, hold: Sequence[int]) -> Site:
        (scratch / "home").mkdir()
        if self._authorities:
            shutil.copyfile(self._authorities, scratch / "ca.pem")
        if self._bubblewrap:
            return Confined(self._bubblewrap, source, scratch, tmp, hold=hold)
        return Site(source, scratch, hold=hold)

    def environment(self, site: Site) -> dict[str, str]:
        path = _SYSTEM_PATH if site.confined else os.environ.get("PATH", _SYSTEM_PATH)
        return {
            "PATH": path,
            "HOME": str(site.inside(site.scratch / "home")),
            "LANG": "C.UTF-8",
            **self._passed,
            **({"SSL_CERT_FILE": str(site.inside(site.scratch / "ca.pem"))} if self._authorities else {}),
        }


def _working_bubblewrap(settings: RunnerSettings) -> Bubblewrap:
    try:
        if sys.platform != "linux":
            raise TillageError("that needs Linux")
        if not (program := shutil.which("bwrap")):
            from tillage.engine.install.conda import fetch_program

            program = str(fetch_program("bubblewrap", "bwrap", cache_dir()))
        bubblewrap = Bubblewrap(Path(program), (*settings.hidden, settings.folder, cache_dir(), Path.home()))
        bubblewrap.check()
    except (TillageError, OSError) as error:
        raise TillageError(
            f"this system cannot confine runs ({error}). Install bubblewrap and allow user namespaces; or, "
            "if every connected repository may read this machine's files, pass --unconfined"
        ) from error
    return bubblewrap
