"""Prefect's server for the length of one command, where the user has configured none.

Prefect can start it too, but only after importing the whole server into this process, without a password, and
without noticing if this process is killed.
"""

import fcntl
import gc
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from imshard.errors import RunError

_ONLY_RECORDING = {
    "PREFECT_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    **{
        f"PREFECT_SERVER_SERVICES_{service}_ENABLED": "false"
        for service in ("SCHEDULER", "LATE_RUNS", "FOREMAN", "PAUSE_EXPIRATIONS", "CANCELLATION_CLEANUP")
    },
}

_SCHEDULING = {
    "PREFECT_UI_API_URL": "/api",
    # Held in memory, the slot of a run that died with its server would stay taken, and no later run could start.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
}


class Started(NamedTuple):
    address: str
    password: str


@contextmanager
def prefect_server(meanwhile: Callable[[], Any], *, ui_port: int | None = None) -> Iterator[Started | None]:
    """Within the block, flows have a server: the configured one, or else one that this starts and yields.

    `meanwhile` is called while it starts. With a `ui_port`, 0 for any, it has its UI and runs schedules.
    """
    with ExitStack() as started:
        # Only Prefect can say whether a profile names a server, and it is slow to load. Ours can be loading meanwhile.
        is_likely = ui_port is None and not os.environ.get("PREFECT_API_URL") and "prefect" not in sys.modules
        launched = started.enter_context(_launch(None)) if is_likely else None
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

        if get_current_settings().api.url:
            started.close()
            yield None
            return
        server, ours = launched or started.enter_context(_launch(ui_port))
        assert server.stdin and server.stdout
        with suppress(BrokenPipeError):
            server.stdin.write(b"1")
        meanwhile()
        if not server.stdout.readline():
            raise RunError("Prefect's server did not start. Set PREFECT_API_URL, or pass --no-prefect.")
        with temporary_settings({PREFECT_API_URL: f"{ours.address}/api", PREFECT_API_AUTH_STRING: ours.password}):
            try:
                yield ours
            finally:
                _flush()


@contextmanager
def _launch(ui_port: int | None) -> Iterator[tuple[subprocess.Popen[bytes], Started]]:
    """A process that loads the server, and runs it once it is sent a byte."""
    password = os.environ.get("PREFECT_SERVER_API_AUTH_STRING") or f"imshard:{secrets.token_hex(16)}"
    role, settings = ("record", _ONLY_RECORDING) if ui_port is None else ("schedule", _SCHEDULING)
    with _listen(ui_port or 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno()), role],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | settings | {"PREFECT_SERVER_API_AUTH_STRING": password},
            start_new_session=True,
        )
    with server:
        try:
            yield server, Started(address, password)
        finally:
            server.kill()  # Its database is SQLite, and whatever it has acknowledged is committed.


def require_server(remedy: str) -> None:
    """Raise a one-line error unless the server that flows would use answers, and accepts the credentials."""
    from httpx import HTTPError
    from prefect import get_client

    with get_client(sync_client=True) as client:
        try:
            if problem := client.api_healthcheck():
                raise RunError(f"Cannot reach Prefect at {client.api_url}: {problem}. {remedy}")
            client.read_flows(limit=1)  # Anyone may ask after its health.
        except HTTPError as error:
            reason = str(error).splitlines()[0]
            raise RunError(f"Prefect refused: {reason}. Check PREFECT_API_AUTH_STRING or PREFECT_API_KEY.") from None


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise RunError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another.") from None


def _flush() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=2)


def _serve(descriptor: int, role: str) -> None:
    gc.set_threshold(200_000, 20, 100)  # Nearly all that it makes while it starts lives on.
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    if not os.read(0, 1):
        return
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()  # Ends with the parent.
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    with (home / "imshard-start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two servers must not migrate one new database at once.

        class Server(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                fcntl.flock(lock, fcntl.LOCK_UN)
                if self.started:
                    os.write(1, b"ready\n")

        app = create_app(ephemeral=role == "record", final=True)
        Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
