"""The JSON API for the master keys."""

from fastapi import APIRouter

from tillage.api.keys import Keys, Rotation
from tillage.server.access.gate import Caller
from tillage.server.keys.service import MasterKeys


def routes(keys: MasterKeys) -> APIRouter:
    router = APIRouter(tags=["server"])

    @router.get("/api/v1/keys")
    def key_status(actor: Caller) -> Keys:
        return keys.status(actor)

    @router.post("/api/v1/keys/rotate")
    def rotate_key(actor: Caller) -> Rotation:
        return keys.rotate(actor)

    return router
