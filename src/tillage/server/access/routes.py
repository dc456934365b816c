"""The JSON API for tokens."""

from typing import Annotated

from fastapi import APIRouter, Query

from tillage.api.model import Id, Page, Paging
from tillage.api.tokens import IssuedToken, NewToken, Token
from tillage.server.access.gate import Caller
from tillage.server.access.service import Tokens


def routes(tokens: Tokens) -> APIRouter:
    router = APIRouter(prefix="/api/v1/tokens", tags=["tokens"])

    @router.post("", status_code=201)
    def create_token(actor: Caller, new: NewToken) -> IssuedToken:
        return tokens.create(actor, new)

    @router.get("")
    def list_tokens(actor: Caller, paging: Annotated[Paging, Query()]) -> Page[Token]:
        return tokens.list(actor, paging)

    @router.delete("/{token_id}", status_code=204)
    def revoke_token(actor: Caller, token_id: Id) -> None:
        tokens.revoke(actor, token_id)

    return router
