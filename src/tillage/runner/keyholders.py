"""Sockets that use a fetch credential for a run's `get`. What is behind them stays outside the sandbox."""

import json
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tillage.errors import TillageError
from tillage.sandbox.site import Launch, Site
from tillage.secrets.hosts import Address, Key, Login, address

_PATIENCE = 10


@contextmanager
def logins(path: Path, known: Mapping[Address, Login]) -> Iterator[None]:
    """Answer `git credential-cache`, which sends `name=value` lines and prints whatever comes back."""
    closing = threading.Event()

    def serve() -> None:
        while True:
            with listener.accept()[0] as connection, suppress(OSError):
                if closing.is_set():
                    return
                connection.settimeout(_PATIENCE)
                with connection.makefile("rb") as request:
                    question = request.read(1 << 16).decode(errors="replace")
                connection.sendall(_answer(question, known).encode())

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            closing.set()
            with socket.socket(socket.AF_UNIX) as waker:
                waker.connect(str(path))
                thread.join()


def _answer(question: str, known: Mapping[Address, Login]) -> str:
    fields = dict(line.partition("=")[::2] for line in question.split("\n"))
    where = address(fields.get("host", ""), 443)
    login = known.get(where) if where else None
    if fields.get("protocol") == "registry":
        return json.dumps({"token": login.password} if login else {})
    if login and fields.get("protocol") == "https":
        return f"username={login.user}\npassword={login.password}\n"
    return ""


@contextmanager
def agent(path: Path, host: str, key: Key) -> Iterator[None]:
    """An ssh agent that holds this one key."""
    program, add = shutil.which("ssh-agent"), shutil.which("ssh-add")
    if not program or not add:
        raise TillageError(f"the fetch credential for {host} is an ssh key; install OpenSSH on the runner")
    env = {"PATH": os.defpath, "SHELL": "/bin/sh", "SSH_AUTH_SOCK": str(path), "SSH_ASKPASS_REQUIRE": "never"}
    launch = Launch([program, "-D", "-a", str(path)], path.parent, env)
    process = Site(path.parent, path.parent).start(launch)
    try:
        # It prints its address once it listens.
        if not (first := process.output.readline()).startswith(b"SSH_AUTH_SOCK"):
            raise TillageError(f"ssh-agent did not start: {first.decode(errors='replace').strip()}")
        added = subprocess.run(
            [add, "-"], input=key.private.encode(), env=env, capture_output=True, start_new_session=True
        )
        if added.returncode:
            raise TillageError(
                f"the ssh key in the fetch credential for {host} is damaged or has a passphrase"
            )
        yield
    finally:
        process.send(launch.farewell)
        process.wait()
