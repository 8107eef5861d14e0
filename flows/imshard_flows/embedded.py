"""Prefect's server for the length of one command, where the user has configured none.

Prefect can start it too, but only after importing the whole server into this process, without a password, and
without noticing if this process is killed.
"""

import fcntl
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from imshard.errors import RunError

_ONLY_RECORDING = {
    "PREFECT_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    **{
        f"PREFECT_SERVER_SERVICES_{service}_ENABLED": "false"
        for service in ("SCHEDULER", "LATE_RUNS", "FOREMAN", "PAUSE_EXPIRATIONS", "CANCELLATION_CLEANUP")
    },
}


@contextmanager
def prefect_server(meanwhile: Callable[[], Any]) -> Iterator[None]:
    """Within the block, flows have a server. `meanwhile` is called while it starts."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings

    if get_current_settings().api.url:
        yield
        return
    password = f"imshard:{secrets.token_hex(16)}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | _ONLY_RECORDING | {"PREFECT_SERVER_API_AUTH_STRING": password},
            start_new_session=True,
        )
    with server:
        try:
            meanwhile()
            if not (server.stdout and server.stdout.readline()):
                raise RunError("Prefect's server did not start. Set PREFECT_API_URL, or pass --no-prefect.")
            with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}):
                try:
                    yield
                finally:
                    _flush()
        finally:
            server.kill()  # Its database is SQLite, and whatever it has acknowledged is committed.


def _flush() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=2)


def _serve(descriptor: int) -> None:
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()  # Ends with the parent.
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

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

        app = create_app(ephemeral=True, final=True)
        Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
