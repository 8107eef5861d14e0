"""Prefect's server for the length of one command, where the user has configured none.

Prefect can start it too, but only after importing the whole server into this process, without a password, and
without noticing if this process is killed.
"""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import imshard_flows
from imshard.errors import RunError

_ONLY_RECORDING = {
    "PREFECT_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    **{
        f"PREFECT_SERVER_SERVICES_{service}_ENABLED": "false"
        for service in ("SCHEDULER", "LATE_RUNS", "FOREMAN", "PAUSE_EXPIRATIONS", "CANCELLATION_CLEANUP")
    },
}

_SERVE = "import gc; gc.set_threshold(200_000, 20, 100); import imshard_flows.server_process as it; it.main()"
"""Nearly all that the server makes while it loads lives on, so collecting garbage would only slow it."""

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
        if imshard_flows.connection.is_configured():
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
        with imshard_flows.connection.connected_to(*ours):
            yield ours


@contextmanager
def _launch(ui_port: int | None) -> Iterator[tuple[subprocess.Popen[bytes], Started]]:
    """A process that loads the server, and runs it once it is sent a byte."""
    password = os.environ.get("PREFECT_SERVER_API_AUTH_STRING") or f"imshard:{secrets.token_hex(16)}"
    role, settings = ("record", _ONLY_RECORDING) if ui_port is None else ("schedule", _SCHEDULING)
    with _listen(ui_port or 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, str(listener.fileno()), role],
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


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise RunError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another.") from None
