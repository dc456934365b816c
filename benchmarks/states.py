"""A cycle of lock, read, write and unlock, beside the SQL of the engine's `pg` backend."""

import base64
import hashlib
import http.client
import json
import threading
import uuid

import psutil
import psycopg

from benchmarks.measure import medians, report, seconds
from tests import postgres, states
from tests.server.process import ServerProcess


class Backend:
    """What the `http` backend sends, on one connection."""

    def __init__(self, server, name):
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port)
        self.path = f"/api/v4/projects/bench/terraform/state/{name}"
        self.headers = {
            "Authorization": "Basic " + base64.b64encode(f"any:{server.applier}".encode()).decode()
        }

    def prepare(self, state):
        self.state, self.checksum = state, base64.b64encode(hashlib.md5(state).digest())

    def cycle(self):
        lock_id = str(uuid.uuid4())
        lock = json.dumps({"ID": lock_id, "Operation": "OperationTypeApply"}).encode()
        self.send("POST", "/lock", lock)
        self.send("GET", "")
        self.send("POST", f"?ID={lock_id}", self.state, {"Content-MD5": self.checksum})
        self.send("DELETE", "/lock", lock)

    def send(self, method, suffix, body=None, headers=None):
        self.connection.request(method, self.path + suffix, body, self.headers | (headers or {}))
        answer = self.connection.getresponse()
        content = answer.read()
        assert answer.status < 300, content


class Sql:
    def __init__(self, connection, name):
        self.run, self.name = connection.execute, name
        self.run("CREATE TABLE IF NOT EXISTS states (id bigserial PRIMARY KEY, name text UNIQUE, data text)")
        self.run("INSERT INTO states (name, data) VALUES (%s, '')", [name])

    def prepare(self, state):
        self.state = state.decode()

    def cycle(self):
        locking = "SELECT id, pg_try_advisory_lock(id), pg_try_advisory_lock(-1) FROM states WHERE name = %s"
        row = self.run(locking, [self.name]).fetchone()
        self.run("SELECT pg_advisory_unlock(-1)")
        self.run("SELECT data FROM states WHERE name = %s", [self.name]).fetchone()
        writing = "INSERT INTO states (name, data) VALUES (%(n)s, %(d)s) ON CONFLICT (name) "
        writing += "DO UPDATE SET data = %(d)s"
        self.run(writing, {"n": self.name, "d": self.state})
        self.run("SELECT pg_advisory_unlock(%s::bigint)", [row[0]])


class Served(ServerProcess):
    def __init__(self, folder):
        super().__init__(folder / "data", "--no-runner")

    def start(self):
        super().start()
        self.client.create_project("bench")
        self.applier = self.client.create_token("bench", "applier", project="bench").secret
        return self


def in_step(versions, *backends):
    def advance():
        state = next(versions)
        for backend in backends:
            backend.prepare(state)

    return advance


def cycles(folder, rounds):
    cases = (
        ("30 kB", 30_000, 40, "0.2 or more"),
        ("1 MB", 10**6, 10, "1.5 or more"),
        ("10 MB", 10**7, 3, "3 or more"),
    )
    with Served(folder) as server, postgres.running() as new, psycopg.connect(new(), autocommit=True) as sql:
        for label, size, repeats, target in cases:
            both = Sql(sql, label), Backend(server, size)
            times = medians(
                rounds * repeats, *(each.cycle for each in both), before=in_step(states.history(size), *both)
            )
            report(f"State cycle, {label}", *(1000 * each for each in times), target, "ms")


def versions(folder, rounds):
    with Served(folder) as server:
        long, written = Backend(server, "long"), states.history(30_000)
        for _ in range(10_000):
            long.prepare(next(written))
            long.cycle()
        short, names = Backend(server, "short"), iter(range(10**6))

        def advance():
            in_step(written, short, long)()
            short.path = f"{short.path.rpartition('/')[0]}/short-{next(names) // 20}"

        times = medians(40 * rounds, short.cycle, long.cycle, before=advance)
        report("State cycle at 10,000 versions, against 10", *(1000 * each for each in times), "1", "ms")


def memory(folder, rounds):
    with Served(folder) as server:
        process, written = psutil.Process(server.process.pid), states.history(10**8)
        large, small, done = Backend(server, "large"), Backend(server, "small"), threading.Event()
        small.prepare(next(states.history(30_000)))
        small.cycle()
        idle = peak = process.memory_info().rss
        slowest = 0

        def meanwhile():
            nonlocal peak, slowest
            while not done.wait(0.005):
                peak = max(peak, process.memory_info().rss)
                slowest = max(slowest, seconds(lambda: small.send("GET", "")))

        for state in [next(written) for _ in range(3)]:
            large.prepare(state)
            done.clear()
            (watcher := threading.Thread(target=meanwhile)).start()
            large.cycle()
            done.set()
            watcher.join()
    print(
        f"A 100 MB state: {(peak - idle) / 1e6:.0f} MB more; other reads took up to {slowest * 1000:.0f} ms"
    )
