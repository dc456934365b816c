"""Makes, checks and revokes tokens. Only their digests are stored."""

import time
from collections.abc import Callable

import sqlalchemy as sa

from tillage.api.model import Page, Paging
from tillage.api.tokens import IssuedToken, NewToken, Token
from tillage.errors import UsageError
from tillage.server.access.actor import Actor, digest, new_secret
from tillage.server.db.database import Database, Tx
from tillage.server.db.paging import page
from tillage.server.db.tables import leases, projects, tokens
from tillage.server.errors import ForbiddenError, NotFoundError, UnauthenticatedError
from tillage.server.projects.records import named_project

_VALID = tokens.c.revoked_at.is_(None)
_LISTED = sa.select(tokens, projects.c.name.label("project")).outerjoin(projects).where(_VALID)


class Tokens:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.builtin_runner_token = new_secret()
        """Known to this process alone, and gone with it."""

    def authenticate(self, secret: str) -> Actor:
        hashed = digest(secret)
        if hashed == digest(self.builtin_runner_token):
            return Actor("built-in runner", "runner")
        with self._db.read() as tx:
            if token := tx.execute(tokens.select().where(tokens.c.digest == hashed, _VALID)).first():
                return Actor(token.name, token.role, token.project_id, token.stacks, token.id)
            # The engine of a silent apply may still be at work; the state service limits what it can do.
            unheard = sa.and_(leases.c.phase == "apply", ~leases.c.reported)
            usable = (leases.c.state_digest == hashed, leases.c.ended_at.is_(None) | unheard)
            if lease := tx.execute(sa.select(leases.c.id, leases.c.run_id).where(*usable)).first():
                return Actor(f"run {lease.run_id}", None, lease_id=lease.id)
        raise UnauthenticatedError("the token is unknown, revoked or expired")

    def ensure_admin(self, given: str | None, show: Callable[[str], None]) -> None:
        """Set the first administrator's token, or make one if there never was one."""
        with self._db.write(alone=True) as tx:
            known = tokens.c.first_admin.is_(True) if given is None else tokens.c.digest == digest(given)
            if tx.exists(known):
                return
            tx.execute(tokens.update().where(tokens.c.first_admin, _VALID).values(revoked_at=time.time()))
            secret = given or new_secret()
            _insert(tx, secret, name="admin", role="admin", first_admin=True)
            if given is None:
                # Before the commit: a token that is stored but never shown would lock everyone out.
                show(secret)

    def create(self, actor: Actor, new: NewToken) -> IssuedToken:
        with self._db.write() as tx:
            project_id = None if new.project is None else named_project(tx, actor, new.project).id
            actor.require("admin", project_id)
            if new.role == "runner" and new.project is not None:
                raise UsageError("a runner's token serves the whole server; leave out the project")
            if new.stacks is not None and new.project is None:
                raise UsageError("a glob of stacks needs a project")
            secret = new_secret()
            token_id = _insert(
                tx, secret, name=new.name, role=new.role, project_id=project_id, stacks=new.stacks
            )
            row = tx.execute(_LISTED.where(tokens.c.id == token_id)).mappings().one()
            return IssuedToken.model_validate({**row, "secret": secret})

    def list(self, actor: Actor, paging: Paging) -> Page[Token]:
        actor.require("admin", actor.project_id)
        query = _LISTED if actor.project_id is None else _LISTED.where(projects.c.id == actor.project_id)
        with self._db.read() as tx:
            return page(tx, query, tokens.c.id, paging, Token.model_validate)

    def revoke(self, actor: Actor, token_id: int) -> None:
        actor.require("admin", actor.project_id)
        with self._db.write() as tx:
            token = tx.execute(tokens.select().where(tokens.c.id == token_id)).first()
            if token is None:
                raise NotFoundError(f"there is no token {token_id}")
            actor.require("admin", token.project_id)
            tx.execute(tokens.update().where(tokens.c.id == token_id, _VALID).values(revoked_at=time.time()))


def require_unrevoked(tx: Tx, actor: Actor) -> None:
    """For a request that was held open, and may have outlived its token."""
    if actor.token_id is not None and not tx.exists(tokens.c.id == actor.token_id, _VALID):
        raise ForbiddenError(f"the token {actor.name} has been revoked")


def _insert(tx: Tx, secret: str, **values: object) -> int:
    row = {"digest": digest(secret), "created_at": time.time(), **values}
    token_id: int = tx.execute(tokens.insert().returning(tokens.c.id), row).scalar_one()
    return token_id
