"""Kills a server again and again while clients write, and then looks for all that it acknowledged."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.server.harness import Backend, connect, state
from tests.support import until

STACKS = ("shared", "shared", "own")


def kill_during_writes(server, kills, seed):
    """Returns the acknowledged writes, and those of them that are missing or changed."""
    chance, serials, acknowledged = random.Random(seed), itertools.count(1), []
    padding = chance.randbytes(700_000).hex()

    def body(serial):
        return state(serial, note=padding if serial % 5 == 0 else "")

    def keep_writing(stack):
        for serial in serials:
            backends[stack].write(body(serial), "L").raise_for_status()
            acknowledged.append((stack, serial))

    server.client.create_project("p")
    with connect(server.url) as http, ThreadPoolExecutor() as pool:
        base = "/api/v4/projects/p/terraform/state"
        backends = {stack: Backend(http, f"{base}/{stack}", server.token) for stack in STACKS}
        for backend in backends.values():
            backend.lock().raise_for_status()
        for _ in range(kills):
            writers = [pool.submit(keep_writing, stack) for stack in STACKS]
            goal = len(acknowledged) + chance.randint(1, 25)
            try:
                until(lambda goal=goal: len(acknowledged) >= goal)
            finally:
                server.kill()
            assert all(isinstance(writer.exception(), httpx.TransportError) for writer in writers)
            server.start()
    found = set()
    for stack in backends:
        assert server.client.stack("p", stack).lock.id == "L"
        for each in server.client.state_versions("p", stack):
            assert server.client.pull_state("p", stack, each.version) == body(each.serial)
            found.add((stack, each.serial))
    return acknowledged, sorted(set(acknowledged) - found)
