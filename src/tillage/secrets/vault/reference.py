"""`PATH#FIELD`. A path has one spelling only, so a grant that matches its text covers what is read."""

from tillage.errors import UsageError

_LONGEST = 1024


def check_reference(text: str) -> None:
    """The error does not quote the text, which may be a secret given in the wrong place."""
    path, mark, field = text.partition("#")
    parts = path.split("/")
    if len(text) > _LONGEST or not text.isprintable():
        fault = f"must be one line of at most {_LONGEST} printable characters"
    elif mark and not field:
        fault = "needs a field after `#`"
    elif set(path) & set("?%\\"):
        fault = "cannot have `?`, `%` or `\\` in its path"
    elif len(parts) < 2 or any(part in ("", ".", "..") or part != part.strip() for part in parts):
        fault = "needs a mount and a path, with no empty, `.` or `..` part and no space around a part"
    elif parts[0].lower() in ("sys", "auth"):
        fault = "cannot point into `sys/` or `auth/`"
    else:
        return
    raise UsageError(f"a Vault reference {fault}; write it like secret/team/database#password")
