"""A run and its log as plain text, where a pull request's links lead."""

from collections.abc import Iterator

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from tillage.api.model import Id
from tillage.server.access.gate import RUN_PAGES, Caller
from tillage.server.runs.service import Runs


def routes(runs: Runs) -> APIRouter:
    router = APIRouter(tags=["runs"])

    @router.get(f"{RUN_PAGES}{{run_id}}")
    def read_run(actor: Caller, run_id: Id) -> StreamingResponse:
        run = runs.get(actor, run_id)

        def text() -> Iterator[str]:
            title = f"Run {run.id} of {run.stack} in {run.project}: {run.status}"
            yield "\n".join(
                filter(None, (title, f"Commit {run.commit} {run.subject}", run.reason, run.error, "\n"))
            )
            cursor, more = 0, True
            while more:
                log = runs.log(actor, run_id, cursor)
                cursor, more = log.next, log.more
                yield log.text

        headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
        return StreamingResponse(text(), media_type="text/plain", headers=headers)

    return router
