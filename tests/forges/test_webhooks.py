import base64
import hmac

import pytest

from tillage.server.forges.webhooks import is_genuine

DIGEST = "77325902caca812dc259733aacd046b73817372c777b8d95b402647474516e13"
SIGNED = {"github": {"X-Hub-Signature-256": f"sha256={DIGEST}"}, "gitea": {"x-gitea-signature": DIGEST}}


@pytest.mark.parametrize("kind", SIGNED)
def test_a_signature_covers_the_body(kind):
    assert is_genuine(kind, "secret", SIGNED[kind], b"{}")
    assert not is_genuine(kind, "secret", SIGNED[kind], b"{ }")
    assert not is_genuine(kind, "secret", dict.fromkeys(SIGNED[kind], "é"), b"{}")


@pytest.mark.parametrize("kind", ["github", "gitlab", "gitea"])
@pytest.mark.parametrize("secret", ["", "secret", "whsec_", "é"])
def test_an_unsigned_delivery_is_never_genuine(kind, secret):
    assert not is_genuine(kind, secret, {"X-Gitlab-Token": "", "X-Gitea-Signature": ""}, b"{}")


def test_gitlabs_signature_covers_id_time_and_body():
    secret = "whsec_" + base64.b64encode(b"k" * 32).decode()
    signature = base64.b64encode(hmac.digest(b"k" * 32, b"7.1700000000.{}", "sha256")).decode()
    headers = {
        "Webhook-Id": "7",
        "Webhook-Timestamp": "1700000000",
        "Webhook-Signature": f"v1,b2xk v1,{signature}",
    }
    assert is_genuine("gitlab", secret, headers, b"{}")
    assert not is_genuine("gitlab", secret, headers, b"[]")
    assert not is_genuine("gitlab", secret, headers | {"Webhook-Id": "8"}, b"{}")
