"""The process in which untrusted files are opened. It calls the functions that its parent sends."""

import os
import sys
import threading
import traceback
import warnings
from multiprocessing.connection import Connection
from pkgutil import resolve_name

from imshard.errors import ImshardError
from imshard.execution.sandbox import Beat, Pulse

_IDLE_SECONDS = 600


def serve(connection: Connection, beat: Beat) -> None:
    """Answer each (function, arguments) with a result or an error."""
    while connection.poll(_IDLE_SECONDS):
        try:
            function, arguments = connection.recv()
            connection.send(("result", resolve_name(function)(beat, *arguments)))
        except (EOFError, BrokenPipeError):
            return
        except MemoryError:
            return  # The parent then looks for the file to blame, as after any crash.
        except ImshardError as error:
            connection.send(("error", error))
        except Exception:
            connection.send(("error", RuntimeError(f"A worker failed:\n{traceback.format_exc()}")))


def _die_with_parent() -> None:
    os.read(0, 1)  # Nothing is ever written: this returns when the parent has gone, however it went.
    os._exit(1)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module=r"PIL\.")  # They are about metadata, and name no file.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    serve(Connection(int(sys.argv[1])), Pulse(int(sys.argv[2])).beat)
    os._exit(0)
