"""What is left after a server has been killed many times in the middle of writes."""

from tests.server.kills import kill_during_writes
from tests.server.process import ServerProcess

KILLS = 100


def kills(folder, rounds):
    with ServerProcess(folder / "data", "--no-runner") as server:
        acknowledged, lost = kill_during_writes(server, KILLS, seed=0)
    print(f"{KILLS} kills during writes: {len(acknowledged)} versions acknowledged, {len(lost)} lost")
    if lost:
        raise SystemExit(f"lost: {lost}")
