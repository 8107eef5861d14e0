"""The process in which `embedded` runs Prefect's server."""

import fcntl
import os
import socket
import sys
import threading

import uvicorn
from prefect.server.api.server import create_app
from prefect.settings import get_current_settings


def main() -> None:
    descriptor, role = int(sys.argv[1]), sys.argv[2]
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
