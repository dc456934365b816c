import httpx

from tests.support import json_lines, until


def test_drift_is_repaired(team):
    team.serve(approve="auto")
    team.push({"app/main.tf": 'resource "terraform_data" "a" { input = "wanted" }'})
    team.settled(expect="applied")
    drifted = team.client.pull_state("infra", "app").replace(b"wanted", b"edited")
    address = f"{team.server.url}/api/v4/projects/infra/terraform/state/app"
    httpx.post(address, content=drifted, auth=("", team.server.env["TILLAGE_TOKEN"])).raise_for_status()
    team.cli("project", "update", "infra", "--drift-interval", "1s")
    until(lambda: list(team.client.runs("infra", status="unchanged")))
    assert [each.trigger for each in team.client.runs("infra", status="applied")] == ["drift", "push"]
    assert b"edited" not in team.client.pull_state("infra", "app")


def test_a_dependant_found_in_the_code_follows_outputs_and_is_destroyed_first(team):
    reader = """
        data "terraform_remote_state" "net" {
          backend = "http"
          config  = { address = "%s/api/v4/projects/infra/terraform/state/net/outputs" }
        }
        resource "terraform_data" "a" { input = data.terraform_remote_state.net.outputs.id }
        output "copy" { value = terraform_data.a.output }
    """
    team.serve(approve="auto")
    team.cli("grant", "add", "--project=infra", "--role=outputs", "--runs-of=infra")
    team.push({"net/main.tf": 'output "id" { value = 7 }', "app/main.tf": reader % team.server.url})
    first = team.settled(expect="applied")
    team.push({"net/main.tf": 'output "id" { value = 8 }'})
    until(lambda: team.latest() != first.id)
    assert (team.settled(expect="applied").trigger, team.output("copy")) == ("dependency", 8)

    started = json_lines(team.cli("run", "start", "infra", "net", "app", "--destroy", "--json"))
    assert [each["stack"] for each in started] == ["app", "net"]
    for name in ("app", "net"):
        team.approve(name, allow_destroy=True)
