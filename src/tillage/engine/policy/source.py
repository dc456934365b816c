"""A stack's rules, as a source tree's `tillage.yaml` and policy folders give them."""

from tillage.engine.policy.rules import Policy, Rules
from tillage.errors import UsageError
from tillage.hcl.stacks import ruling_stacks
from tillage.hcl.tree import Kind, Tree, child, lineage, resolve

MAX_BYTES = 4 << 20
MAX_FILES = 1000
SUFFIXES = (".rego", ".json", ".yaml", ".yml")
_MAX_ENTRIES = 10_000


def rules_of(tree: Tree, stack_name: str, path: str) -> Rules:
    """Reads only `tillage.yaml` and the policy folders. The stack need not exist in this tree."""
    stacks = ruling_stacks(tree, stack_name, path)
    blocking: dict[str, bool] = {}
    for folder in (folder for stack in stacks for folder in stack.policies):
        blocking[folder.path] = folder.blocking or blocking.get(folder.path, False)
    return Rules(
        tuple(dict.fromkeys(pattern for stack in stacks for pattern in stack.protect)),
        tuple(dict.fromkeys(allowed for stack in stacks for allowed in stack.providers)),
        tuple(Policy(folder, policy_files(tree, folder), blocks) for folder, blocks in blocking.items()),
    )


def policy_files(tree: Tree, folder: str) -> dict[str, str]:
    """Empty for a missing folder, which makes a policy that cannot run."""

    def refusal(problem: str) -> UsageError:
        return UsageError(f"the policy folder {folder} {problem}")

    def located(path: str) -> str:
        real = resolve(tree, path).path
        if real.partition("/")[0] in ("", ".."):
            raise refusal(f"leads outside the repository, at {path}")
        return real

    files: dict[str, str] = {}
    pending, size, seen = ["."], 0, 0
    while pending:
        below = pending.pop()
        here = located(folder if below == "." else child(folder, below))
        for name, kind in sorted(tree.entries(here).items()):
            if (seen := seen + 1) > _MAX_ENTRIES:
                raise refusal(f"has more than {_MAX_ENTRIES} entries; give policies a folder of their own")
            if name.startswith("."):
                continue
            path = located(child(here, name)) if kind is Kind.LINK else child(here, name)
            if path in lineage(here):
                raise refusal(f"has a link that leads back to itself, {child(below, name)}")
            if kind is Kind.FOLDER or (kind is Kind.LINK and tree.entries(path)):
                pending.append(child(below, name))
            elif name.lower().endswith(SUFFIXES):
                if (data := tree.read(path)) is None:
                    raise refusal(f"has a link that leads nowhere, {child(below, name)}")
                if (size := size + len(data)) > MAX_BYTES or len(files) == MAX_FILES:
                    raise refusal(
                        f"is over the limit of {MAX_FILES} files or {MAX_BYTES >> 20} MiB; split it"
                    )
                try:
                    files[child(below, name)] = data.decode("utf-8-sig")
                except UnicodeDecodeError:
                    raise refusal(f"has a file that is not UTF-8, {child(below, name)}") from None
    return files
