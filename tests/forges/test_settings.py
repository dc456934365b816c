"""Where a forge's API is, and which settings are refused. Nothing here makes a request."""

import pytest

from tillage.errors import UsageError
from tillage.server.forges.address import Address, locate
from tillage.server.forges.connect import connect
from tillage.server.forges.forge import Settings


@pytest.mark.parametrize(
    "case",
    [
        "github https://github.com/o/r.git - https://api.github.com o/r",
        "github git@github.com:o/r.git - https://api.github.com o/r",
        "github ssh://git@ssh.github.com:443/o/r - https://api.github.com o/r",
        "github acme@acme.ghe.com:o/r.git - https://api.acme.ghe.com o/r",
        "github alias:o/r https://api.github.com https://api.github.com o/r",
        "github https://me@h.test:8443/o/r/ - https://h.test:8443/api/v3 o/r",
        "github /srv/git/o/r.git https://h.test/api/v3/ https://h.test/api/v3 o/r",
        "gitlab https://h.test/g/sub/r.git - https://h.test/api/v4 g/sub/r",
        "gitlab https://h.test/lab/g/sub/r.git https://h.test/lab https://h.test/lab/api/v4 g/sub/r",
        "gitlab git@h.test:lab/sub/r.git https://h.test/lab https://h.test/lab/api/v4 lab/sub/r",
        "gitlab ssh://git@h.test:2222/g/r.git - https://h.test/api/v4 g/r",
        "gitea https://h.test/tea/o/r.git - https://h.test/tea/api/v1 o/r",
        "gitea http://[::1]:3000/o/r.git - http://[::1]:3000/api/v1 o/r",
    ],
)
def test_the_api_and_the_path_are_told_from_the_urls(case):
    kind, repo, url, api, path = case.split()
    assert locate(Settings(kind, repo, "token", None if url == "-" else url)) == Address(api, path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"repo": "/srv/o/r.git"}, "give the forge's URL"),
        ({"repo": "https://h.test/r.git"}, "OWNER/NAME"),
        ({"repo": "https://h.test/a/b/c"}, "OWNER/NAME"),
        ({"repo": "https://h.test/../r"}, "character"),
        ({"repo": "https://h.test:port/o/r"}, "cannot be parsed"),
        ({"url": "http://h.test"}, "loopback only"),
        ({"url": "https://me:hush@h.test"}, "no user"),
        ({"token": "hush\nhush"}, "TILLAGE_FORGE_TOKEN"),
        ({"app_id": "1"}, "private key"),
        ({"app_id": "1", "kind": "gitea"}, "only GitHub"),
    ],
)
def test_unusable_settings_are_refused(changes, message):
    with pytest.raises(UsageError, match=message) as refused:
        connect(Settings(**{"kind": "github", "repo": "https://h.test/o/r", "token": "hush", **changes}))
    assert "hush" not in str(refused.value)
