"""What a commit, or the result of a merge, holds: its stacks, and which of them a change affects."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from tillage.api.stacks import Code
from tillage.hcl.affected import changed_paths, surveyed_affected
from tillage.hcl.remote_state import link
from tillage.hcl.stacks import surveyed_stacks
from tillage.hcl.survey import Survey
from tillage.hcl.tree import GitTree
from tillage.server.projects.records import Project


@dataclass(frozen=True)
class Contents:
    stacks: dict[str, Code]
    affected: frozenset[str]


def read(mirror: Path, old: str | None, new: str, project: Project, server_urls: Sequence[str]) -> Contents:
    """Without an `old`, every stack is affected."""
    names = (project.id, quote(project.name, safe=""))
    addresses = [f"{url}/api/v4/projects/{name}/terraform/state/" for url in server_urls for name in names]
    with GitTree(mirror, new) as tree:
        survey = Survey(tree)
        linked = link(survey, surveyed_stacks(survey), addresses)
        touched = linked.stacks
        if old is not None:
            with GitTree(mirror, old) as old_tree:
                touched = surveyed_affected(old_tree, survey, changed_paths(mirror, old, new))
    stacks = {stack.name: Code.model_validate(stack, from_attributes=True) for stack in linked.stacks}
    stacks |= {name: stacks[name].model_copy(update={"cycle": text}) for name, text in linked.cycles.items()}
    return Contents(stacks, frozenset(stack.name for stack in touched))
