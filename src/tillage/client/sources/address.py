"""The state at the address of another `http` backend."""

import os

import httpx

from tillage.client.sources.offer import Offer, Version
from tillage.client.sources.web import Web
from tillage.errors import TillageError, UsageError

CREDENTIALS = "TF_HTTP_USERNAME and TF_HTTP_PASSWORD"


def offer(stack: str, web: Web, url: httpx.URL) -> Offer:
    user, password = os.environ.get("TF_HTTP_USERNAME", ""), os.environ.get("TF_HTTP_PASSWORD", "")
    if password and not user:
        raise UsageError("TF_HTTP_PASSWORD is set without TF_HTTP_USERNAME; set both")

    def fetch() -> bytes:
        response = web.send("GET", url, auth=(user, password) if user else None)
        if response.status_code != 404 and (state := web.content(response, f"check {CREDENTIALS}")):
            return state
        raise TillageError(
            f"{web.host} has no state at this address (it answered {response.status_code}); "
            f"check the address, and {CREDENTIALS}"
        )

    return Offer(stack, Version(fetch))
