"""Whether a webhook delivery comes from someone who knows the secret.

A delivery is only a hint to poll, so a repeated or old one is harmless and is not looked for.
"""

import base64
import hmac
from collections.abc import Mapping

from tillage.server.forges.forge import Kind


def is_genuine(kind: Kind, secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    if not secret:
        return False
    given = {name.lower(): _bytes(value) for name, value in headers.items()}
    if kind == "gitlab":
        plain = hmac.compare_digest(given.get("x-gitlab-token", b""), _bytes(secret))
        return plain | _signed_by_gitlab(secret, given, body)
    digest = hmac.digest(_bytes(secret), body, "sha256").hex().encode()
    if kind == "github":
        return hmac.compare_digest(given.get("x-hub-signature-256", b""), b"sha256=" + digest)
    return hmac.compare_digest(given.get("x-gitea-signature", b""), digest)


def _signed_by_gitlab(secret: str, given: Mapping[str, bytes], body: bytes) -> bool:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        return False
    signed = b".".join([given.get("webhook-id", b""), given.get("webhook-timestamp", b""), body])
    expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    signatures = given.get("webhook-signature", b"").split()
    return bool(key) and any(hmac.compare_digest(signature, expected) for signature in signatures)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
