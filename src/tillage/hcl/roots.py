"""Tells root modules from shared modules, examples and tests, by the layouts that repositories use."""

import re
from collections import defaultdict

from tillage.hcl.survey import Survey, files_in
from tillage.hcl.tree import child, lineage, parent

_MODULES = re.compile(r"(_|(tf|terraform|tofu|shared|common)[-_])?modules")
_SAMPLES = re.compile(r"_?examples|samples|(test[-_]?)?fixtures|test[-_]?data")
_SAMPLES_OR_ENVIRONMENT = frozenset({"test", "tests", "example"})
_ENVIRONMENTS = frozenset(
    {"dev", "development", "stage", "staging", "qa", "uat", "prd", "prod", "production"}
)
_SHARED = re.compile(r"shared|common|base|templates?|_.*")
_TEST_SUFFIXES = ("_test.go", ".tftest.hcl", ".tftest.json", ".tofutest.hcl", ".tofutest.json")
_MANAGES = re.compile(rb'^\s*"?(resource|module)\b', re.MULTILINE)


def is_loaded_variables(name: str) -> bool:
    """Whether the engine loads this variable file unasked."""
    name = name.removesuffix(".json")
    return name == "terraform.tfvars" or name.endswith(".auto.tfvars")


def root_modules(survey: Survey) -> set[str]:
    samples = {path for path in survey.configured if _is_sample(survey, path)}
    callers = defaultdict(set)
    for path in survey.configured:
        for call in survey.folder(path).calls:
            callers[call.path].add(path)
    linked = {route.path for link, route in survey.links.items() if parent(link) != parent(route.path)}

    def is_root(path: str) -> bool:
        if any(_MODULES.fullmatch(name) for name in path.lower().split("/")):
            return False
        if _only_lends_files(survey, path, linked):
            return False
        if survey.folder(path).outline.has_backend or not (others := callers[path] - {path}):
            return True
        return others <= samples and _is_set_up_to_run(survey, path)

    return set(filter(is_root, survey.configured - samples))


def _is_set_up_to_run(survey: Survey, path: str) -> bool:
    return survey.folder(path).outline.has_provider or any(map(is_loaded_variables, survey.listings[path]))


def _is_sample(survey: Survey, path: str) -> bool:
    for folder in lineage(path):
        name = folder.rpartition("/")[2].lower()
        if _SAMPLES.fullmatch(name):
            return True
        if name in _SAMPLES_OR_ENVIRONMENT and not _is_environment(survey, folder, path):
            return True
    return False


def _is_environment(survey: Survey, folder: str, path: str) -> bool:
    """Whether `folder`, which is named like `test`, is a place that `path` deploys to."""
    above = parent(folder)
    if survey.folder(path).outline.has_backend:
        return True
    if any(name.endswith(_TEST_SUFFIXES) for name in survey.listings[folder]):
        return False
    if not _ENVIRONMENTS.isdisjoint(survey.listings[above]) and not folder.endswith("s"):
        return True
    if above in survey.configured or folder.endswith("s"):
        return False
    return above != "." or _is_set_up_to_run(survey, path)


def _only_lends_files(survey: Survey, path: str, linked: set[str]) -> bool:
    """Whether this is a folder such as `common/`, whose files other folders link to."""
    entries = survey.listings[path]
    if not all(child(path, name) in linked for name in files_in(entries)):
        return False
    if _SHARED.fullmatch(path.rpartition("/")[2]):
        return True
    return not any(_MANAGES.search(data) for _, data in survey.folder(path).sources)
