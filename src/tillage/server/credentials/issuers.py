"""Verifies tokens of other OpenID Connect issuers, with the keys that they publish."""

import threading
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import httpx
import msgspec

from tillage.errors import TillageError
from tillage.server.credentials.identity import DISCOVERY_PATH
from tillage.server.credentials.vaults import require_tls
from tillage.server.errors import UnauthenticatedError

if TYPE_CHECKING:
    from joserfc.jwk import KeySet

_FRESH_SECONDS = 600
# Anyone can send a token with an unknown key, which must not let them hammer the issuer through us.
_PAUSE_SECONDS = 10
_LEEWAY_SECONDS = 30
_MAX_BYTES = 1 << 20


class Issuers:
    def __init__(self) -> None:
        self._known: dict[str, tuple[float, KeySet | str]] = {}
        self._turns: dict[str, threading.Lock] = {}

    def verify(self, token: str, trusted: Collection[str]) -> dict[str, Any]:
        """The claims of a token that one of these issuers signed and that is valid now."""
        from joserfc import errors, jws, jwt

        try:
            unverified = jws.extract_compact(token.strip().encode())
            issuer = msgspec.json.decode(unverified.payload, type=dict[str, Any]).get("iss")
            if not isinstance(issuer, str) or issuer not in trusted:
                raise UnauthenticatedError("the project is unknown, or does not trust the token's issuer")
            keys = self._keys(issuer, unverified.headers().get("kid"))
            claims = jwt.decode(token.strip(), keys, algorithms=["RS256"]).claims
            needed: Any = {"essential": True}
            jwt.JWTClaimsRegistry(leeway=_LEEWAY_SECONDS, exp=needed, aud=needed).validate(claims)
        except errors.ExpiredTokenError:
            raise UnauthenticatedError("the identity token has expired") from None
        except (errors.JoseError, msgspec.DecodeError, ValueError, TypeError, RecursionError):
            raise UnauthenticatedError("the identity token is malformed, or its signature is wrong") from None
        return claims

    def _keys(self, issuer: str, key_id: object) -> "KeySet":
        with self._turns.setdefault(issuer, threading.Lock()):
            fetched, keys = self._known.get(issuer, (-_FRESH_SECONDS - 1.0, ""))
            lacking = isinstance(keys, str) or all(key.kid != key_id for key in keys)
            if issuer not in self._known or time.monotonic() - fetched > (
                _PAUSE_SECONDS if lacking else _FRESH_SECONDS
            ):
                self._known[issuer] = _, keys = time.monotonic(), _fetch(issuer)
        if isinstance(keys, str):
            raise TillageError(f"cannot get the keys of {issuer}: {keys}")
        return keys


def _fetch(issuer: str) -> "KeySet | str":
    """The issuer's keys, or why there are none."""
    from joserfc import errors
    from joserfc.jwk import KeySet

    try:
        with httpx.Client(timeout=10, mounts=dict.fromkeys(("all://127.0.0.1", "all://localhost"))) as http:
            settings = _json(http, issuer.rstrip("/") + DISCOVERY_PATH)
            if settings["issuer"] != issuer:
                return "its discovery document names another issuer"
            require_tls(settings["jwks_uri"])
            return KeySet.import_key_set(_json(http, settings["jwks_uri"]))
    except httpx.HTTPStatusError as error:
        return f"it answered {error.response.status_code}"
    except httpx.HTTPError as error:
        return str(error) or type(error).__name__
    except (
        errors.JoseError,
        TillageError,
        httpx.InvalidURL,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
    ):
        return "its answer is not that of an OpenID Connect issuer"


def _json(http: httpx.Client, url: str) -> Any:
    body = bytearray()
    with http.stream("GET", url) as answer:
        for part in answer.raise_for_status().iter_bytes():
            if len(body := body + part) > _MAX_BYTES:
                raise ValueError("too large")
    return msgspec.json.decode(body)
