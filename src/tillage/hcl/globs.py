"""Path globs. `*` and `?` match within a segment, and a `**` segment matches any number of segments.

Every other character stands for itself. Time is bounded by the pattern's length times the path's.
"""

from fnmatch import fnmatchcase


def matches(pattern: str, path: str) -> bool:
    """Whether the whole path matches. `a/**` matches `a` too, and only `.` and `**` match the root."""
    names = _segments(path)
    reached = {0}
    for segment in _segments(pattern):
        if segment == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            segment = segment.replace("[", "[[]")
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], segment)}
        if not reached:
            return False
    return len(names) in reached


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment not in ("", ".")]
