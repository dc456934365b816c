import pytest

from tests.support import write
from tillage.hcl.remote_state import link
from tillage.hcl.stacks import surveyed_stacks
from tillage.hcl.survey import Survey
from tillage.hcl.tree import DiskTree

S3 = 'backend = "s3"\nconfig = { bucket = "b", key = %s, region = var.region }\n'
HTTP = 'backend = "http"\nconfig = { address = "https://%s/state/net" }\n'


@pytest.mark.parametrize(
    ("settings", "found"),
    [
        (S3 % '"net"', True),
        (S3 % '"other"', False),
        (S3 % "var.key", False),
        (S3 % '"net"' + 'workspace = "blue"\n', False),
        (S3 % '"net"' + "count = var.n\n", False),
        (HTTP % "ours.invalid", True),
        (HTTP % "theirs.invalid", False),
    ],
)
def test_only_a_certain_reference_is_a_dependency(tmp_path, settings, found):
    files = {
        "net/main.tf": 'terraform {\nbackend "s3" {\nbucket = "b"\nkey = "net"\n}\n}\n',
        "app/main.tf": 'module "m" { source = "../modules/m" }\n',
        "modules/m/main.tf": f'data "terraform_remote_state" "net" {{\n{settings}}}\n',
    }
    survey = Survey(DiskTree(write(tmp_path, files)))
    stacks = link(survey, surveyed_stacks(survey), ["https://ours.invalid/state/"]).stacks
    assert [each.name for each in stacks] == (["net", "app"] if found else ["app", "net"])
