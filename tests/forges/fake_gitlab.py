"""A self-hosted GitLab's REST API, as documented: below a relative URL root, with projects in subgroups."""

import re
from datetime import UTC, datetime

from tests.forges.fake_host import Answer, FakeHost, FakeRepository

_LEVELS = {"read": 20, "write": 30, "admin": 50}
_STATES = {"pending": "pending", "running": "pending", "success": "success", "failed": "failure"}
_EVENTS = {"push": "Push Hook", "pull": "Merge Request Hook", "comment": "Note Hook"}


def _time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _user(user):
    return {"id": user.id, "username": user.login, "state": "active"}


def _note(note):
    times = {"created_at": _time(note.created), "updated_at": _time(note.updated)}
    return {"id": note.id, "author": _user(note.author), "body": note.body, "system": note.system, **times}


class _Repository(FakeRepository):
    """`quick_actions` collects the lines that GitLab might have executed, and `jobs` where statuses went."""

    PULL_REF = "refs/merge-requests/{}/head"

    def __init__(self, *args):
        super().__init__(*args)
        self.quick_actions, self.jobs, self.pipelines = [], [], {}

    def hook_headers(self, event, secret, body):
        return {"X-Gitlab-Event": _EVENTS[event], "X-Gitlab-Token": secret}

    def touch(self, pull):
        if self.host.now() - pull.updated > 60:
            super().touch(pull)

    def review(self, number, by, verdict="approve"):
        """As on the free tier, an approval outlives a push."""
        if verdict != "comment":
            super().review(number, by, verdict)
        if verdict == "approve":
            self.add_note(self.pulls[number], by, "approved this merge request", system=True)

    def serve(self, request, path):
        one = r"/merge_requests/(\d+)"
        routes = [
            ("GET", "", lambda _: {"id": self.id, "path_with_namespace": self.path}),
            ("GET", "/merge_requests", self._list),
            ("GET", one, self._single),
            ("GET", f"{one}/notes", self._notes),
            ("POST", f"{one}/notes", self._add),
            ("PUT", rf"{one}/notes/(\d+)", self._edit),
            ("GET", f"{one}/approvals", self._approvals),
            ("GET", f"{one}/reviewers", self._reviewers),
            ("GET", f"{one}/versions", self._versions),
            ("POST", r"/statuses/(\w+)", self._status),
            ("GET", r"/members/all/(-?\d+)", self._member),
        ]
        return self.host.route(request, routes, path)

    def _request(self, pull):
        method, merged = pull.merge
        return {
            "id": self.id * 1000 + pull.number,
            "iid": pull.number,
            "state": "opened" if pull.state == "open" else pull.state,
            "author": _user(pull.author),
            "draft": pull.draft,
            "sha": pull.head,
            "source_branch": pull.branch,
            "target_branch": pull.base,
            "source_project_id": pull.source.id,
            "target_project_id": self.id,
            "web_url": f"{self.host.url}/{self.path}/-/merge_requests/{pull.number}",
            "updated_at": _time(pull.updated),
            "user_notes_count": len(self.comments(pull.number)),
            "merge_commit_sha": merged if method == "merge" else None,
            "squash_commit_sha": merged if method == "squash" else None,
        }

    def _list(self, request):
        found = [self._request(pull) for pull in reversed(self.pulls.values())]
        return self.host.page(
            request, [r for r in found if request.query.get("state") in (None, r["state"])], 20
        )

    def _single(self, _, number):
        pull = self.find_pull(number)
        pipeline = self.pipelines.get(pull.head)
        head = pipeline and {"id": pipeline, "sha": pull.head, "project_id": pull.source.id}
        return {**self._request(pull), "head_pipeline": head}

    def _notes(self, request, number):
        notes = [_note(note) for note in self.find_pull(number).notes]
        return self.host.page(request, notes if request.query.get("sort") == "asc" else notes[::-1], 20)

    def _written(self, request):
        body = request.body["body"]
        if len(body) > 1_000_000:
            raise Answer(400, "Note is too long (maximum is 1000000 characters)")
        self.quick_actions += re.findall(r"^/\w+.*", body.replace("\r", ""), re.MULTILINE)
        return body

    def _add(self, request, number):
        pull = self.find_pull(number)
        self.host.count_creation(request.user)
        return _note(self.add_note(pull, request.user, self._written(request)))

    def _edit(self, request, number, comment):
        pull, note = self.find_note(comment)
        if pull is not self.find_pull(number):
            raise Answer(404, "404 Not found")
        if note.author != request.user:
            raise Answer(403, "403 Forbidden")
        self.edit_comment(comment, self._written(request))
        return _note(note)

    def _verdicts(self, number):
        return {user: (verdict, when) for user, verdict, _, when in self.find_pull(number).reviews}.items()

    def _approvals(self, _, number):
        return {
            "approved_by": [
                {"user": _user(user), **({"approved_at": _time(when)} if self.host.dates_approvals else {})}
                for user, (verdict, when) in self._verdicts(number)
                if verdict == "approve"
            ]
        }

    def _reviewers(self, _, number):
        states = {"approve": "approved", "object": "requested_changes"}
        return [
            {"user": _user(user), "state": states[verdict]} for user, (verdict, _) in self._verdicts(number)
        ]

    def _versions(self, request, number):
        versions = [
            {"id": index, "head_commit_sha": commit, "created_at": _time(when)}
            for index, (commit, when) in enumerate(self.find_pull(number).heads)
        ]
        return self.host.page(request, versions[::-1], 20)

    def _status(self, request, commit):
        asked = request.body
        if not self.writes(request.user):
            raise Answer(403, "403 Forbidden")
        if not self.has_commit(commit) or not (asked.get("ref") or asked.get("pipeline_id")):
            raise Answer(404, "404 References for commit Not Found")
        if (
            asked["state"] not in _STATES
            or max(len(asked["description"]), len(asked.get("target_url", ""))) > 255
        ):
            raise Answer(400, "400 Bad request")
        posted, state = self.posted.setdefault(commit, []), _STATES[asked["state"]]
        if posted and posted[-1]["state"] == state == "pending":
            raise Answer(400, "Cannot transition status via :run from :running")
        status = {"name": asked["name"], "state": state, "description": asked["description"]}
        posted.append({**status, "url": asked.get("target_url")})
        self.jobs.append(asked.get("pipeline_id") or asked["ref"])
        return {"id": next(self.host.ids)}

    def _member(self, _, user_id):
        for user, right in self.rights.items():
            if user.id == int(user_id):
                return {**_user(user), "access_level": _LEVELS[right]}
        raise Answer(404, "404 Not found")


class FakeGitLab(FakeHost):
    kind, API, SUBGROUP, SCOPES, Repository = "gitlab", "/api/v4", "platform/", ("api",), _Repository
    dates_approvals = True
    """Older versions do not."""

    def __init__(self, root="/gitlab"):
        super().__init__(root)
        self._created = {}

    def rate_limit(self):
        return Answer(429, b"Retry later\n", {"Retry-After": 120, "RateLimit-Remaining": 0})

    def count_creation(self, user):
        times = self._created.setdefault(user.id, [])
        if sum(when > self.now() - 60 for when in times) >= 60:
            raise Answer(429, {"message": {"error": "This endpoint has been requested too many times."}})
        times.append(self.now())

    def serve(self, request):
        request.user = self.users.get(request.token)
        if not request.user:
            raise Answer(401, "401 Unauthorized")
        scopes = self.scopes[request.token]
        if not scopes & ({"api", "read_api"} if request.method == "GET" else {"api"}):
            raise Answer(403, {"error": "insufficient_scope"})
        routes = [
            ("GET", "/version", lambda _: {"version": "18.4.0"}),
            ("GET", "/user", lambda r: _user(r.user)),
            ("GET", "/personal_access_tokens/self", lambda _: {"scopes": sorted(scopes)}),
            (request.method, "/projects/([^/]+)(.*)", self._in_project),
        ]
        return self.route(request, routes, request.path)

    def _in_project(self, request, path, rest):
        if path not in self.repositories or request.user not in self.repositories[path].rights:
            raise Answer(404, "404 Project Not Found")
        return self.repositories[path].serve(request, rest)
