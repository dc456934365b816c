"""A project that tracks a repository on a forge. It is polled when a test says so."""

import uuid

from tests.server.harness import Project
from tests.support import until


class Hosted(Project):
    def __init__(self, site, repository, forge=None, **settings):
        self.site, self.client, self.repository = site, site.client, repository
        self.name = f"p{uuid.uuid4().hex[:10]}"
        forge = forge or repository.settings()
        settings = {"interval": 3600, "drift_interval": 0, "forge_url": forge.url, **settings}
        made = self.client.create_project(
            self.name,
            repo=forge.repo,
            forge=forge.kind,
            forge_token=forge.token,
            forge_app=forge.app_id,
            **settings,
        )
        self.id = made.id
        self.poll()

    def poll(self):
        polled = self.client.poll(self.name)
        assert (polled.error, polled.forge_error) == (None, None)

    def propose(self, files, branch="change", by=None):
        self.repository.commit(files, branch, by=by)
        number = self.repository.open_pull(branch, by=by)
        self.poll()
        return number

    def amend(self, number, files, branch="change"):
        """Push to a pull request, and poll until the forge has told of it."""
        head = self.repository.commit(files, branch)
        until(lambda: self.poll() or self.repository.statuses(head))
        return head

    def play(self, *actions):
        """Play every job that is ready, and return them."""
        jobs = []
        while job := self.site.runner.claim():
            jobs.append(job.plan(*actions) if job.phase == "plan" else job.apply())
        return jobs

    def reports(self, number):
        marker = f"<!-- tillage {self.id} -->"
        return [each["body"] for each in self.repository.comments(number) if each["body"].startswith(marker)]

    def replies(self, number):
        marker = f"<!-- tillage {self.id} reply "
        return [each["body"] for each in self.repository.comments(number) if each["body"].startswith(marker)]

    def shown(self, number, *words):
        """The pull request's one report, once it has these words."""

        def found():
            reports = self.reports(number)
            assert len(reports) <= 1
            return next((body for body in reports if all(word in body for word in words)), None)

        return until(found)

    def status(self, commit, state):
        return until(
            lambda: next((s for s in self.repository.statuses(commit)[-1:] if s["state"] == state), None)
        )

    def ask(self, number, text, by=None):
        """Give a command, and return its reply."""
        marker = f"<!-- tillage {self.id} reply {self.repository.comment(number, text, by)} -->"
        self.poll()
        replies = until(lambda: [each for each in self.repository.comments(number) if marker in each["body"]])
        assert len(replies) == 1
        return replies[0]["body"]

    def remove(self):
        self.client.update_project(self.name, forge="none", approve="never", apply_before_merge=False)
        self.clear()
