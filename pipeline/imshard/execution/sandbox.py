"""Call a function in a child process that may crash or hang without harming the worker.

Dask can say that a worker died but not why, and cannot stop a task that never returns. A child that reports its
position names the file. It is a fresh interpreter, so it never imports the user's script.
"""

import mmap
import os
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from typing import Any, Protocol

from imshard.errors import ImageError, RunError
from imshard.system.allocator import LARGEST_KEPT, MOST_KEPT


class Beat(Protocol):
    def __call__(self, in_hand: range | None, *, reading: bool = False) -> None:
        """Report which items are in hand, and whether their bytes are still awaited.

        None means that what follows may take long and is no file's fault.
        """


_START_SECONDS = 900
"""Allowed while no file is in hand: for imports, compilation, fetching a model and writing results."""
_MEMORY = "/dev/shm"
"""Where Linux has it, a full disk cannot stop a pulse."""
SANDBOX_ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"], "1"),
    # Otherwise glibc hands each picture's buffers back to the kernel, and pays for their pages again.
    "MALLOC_MMAP_THRESHOLD_": str(LARGEST_KEPT),
    "MALLOC_TRIM_THRESHOLD_": str(MOST_KEPT),
    "MALLOC_ARENA_MAX": "2",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


class SandboxLost(Exception):
    """The child died, or `stalled`. `suspects` and `reading` are what it last reported."""

    def __init__(self, how: str, stalled: bool, suspects: range | None, reading: bool) -> None:
        super().__init__(how)
        self.stalled, self.suspects, self.reading = stalled, suspects, reading

    def blaming(self) -> ImageError:
        """The failure of a file that was alone in the sandbox. A disk or server that keeps silent is not its fault."""
        if not self.stalled:
            return ImageError(f"crashed its worker ({self})", "crashed")
        if self.reading:
            return ImageError(f"gave no answer: {self}", "unreadable")
        return ImageError(f"never finished: {self}", "timeout")


class Pulse:
    """What a child has in hand, in memory that its parent shares. A message for each beat would cost a core's turn."""

    LAYOUT = struct.Struct("3q?")
    """How many beats there have been, then the range's start and stop, or -1 for none, and whether it is reading."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, self.LAYOUT.size)

    def beat(self, in_hand: range | None, *, reading: bool = False) -> None:
        bounds = (-1, -1) if in_hand is None else (in_hand.start, in_hand.stop)
        self._memory[:] = self.LAYOUT.pack(self.read()[0] + 1, *bounds, reading)

    def read(self) -> tuple[int, range | None, bool]:
        count, start, stop, reading = self.LAYOUT.unpack(self._memory)
        return count, None if start < 0 else range(start, stop), reading


class _Child:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs, tempfile.TemporaryFile(dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None) as shared:
            os.write(shared.fileno(), bytes(Pulse.LAYOUT.size))
            self._pulse, descriptors = Pulse(shared.fileno()), [theirs.fileno(), shared.fileno()]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "imshard.execution.sandbox_child", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stdout=2,
                pass_fds=descriptors,
                env=os.environ | SANDBOX_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C goes to the driver alone, which ends the run in order.
            )

    def call(self, function: str, arguments: tuple[Any, ...], stall_seconds: float) -> Any:
        self._pulse.beat(None)
        try:
            self._connection.send((function, arguments))
            self._await_answer(stall_seconds)
            kind, value = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            code = self.process.returncode
            how = signal.Signals(-code).name if code and code < 0 else f"exit status {code}"
            raise SandboxLost(how, False, *self._pulse.read()[1:]) from None
        if kind == "error":
            raise value
        return value

    def _await_answer(self, stall_seconds: float) -> None:
        last, since = self._pulse.read(), time.monotonic()
        while not self._connection.poll(min(1, stall_seconds / 4)):
            if (latest := self._pulse.read()) != last:
                last, since = latest, time.monotonic()
            elif time.monotonic() - since > (_START_SECONDS if last[1] is None else stall_seconds):
                self.close()
                raise SandboxLost(f"no progress for {stall_seconds:g} s", True, *last[1:])

    def close(self) -> None:
        self.process.kill()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:  # Stuck in the kernel on a dead mount; it goes when that returns.
            self.process.returncode = -signal.SIGKILL
        self._connection.close()
        if self.process.stdin:
            self.process.stdin.close()


_lock = threading.Lock()
_idle: defaultdict[str, list[_Child]] = defaultdict(list)
_busy: defaultdict[str, set[_Child]] = defaultdict(set)
_ended: deque[str] = deque(maxlen=256)


def call_sandboxed(run: str, stall_seconds: float, function: str, *arguments: Any) -> Any:
    """Return `function(beat, *arguments)`, which must call `beat` at least every `stall_seconds`.

    It is named as "module:name", so that the caller need not import what it uses.
    Children are kept for later calls of the same `run`, with whatever they have loaded.
    """
    with _borrowed(run) as child:
        return child.call(function, arguments, stall_seconds)


def close_sandboxes(run: str, *, ended: bool = True) -> None:
    """Stop a run's children in this process. Once it has `ended`, tasks that are still going get no more."""
    with _lock:
        if ended:
            _ended.append(run)
        idle, busy = _idle.pop(run, []), _busy.pop(run, set()) if ended else set()
    for child in busy:
        child.process.kill()  # The thread that borrowed it sees that, and closes it.
    for child in idle:
        child.close()


@contextmanager
def _borrowed(run: str) -> Iterator[_Child]:
    with _lock:
        if run in _ended:
            raise RunError("The run was stopped.")
        while _idle[run] and _idle[run][-1].process.poll() is not None:
            _idle[run].pop().close()
        child = _idle[run].pop() if _idle[run] else _Child()
        _busy[run].add(child)
    try:
        yield child
    finally:
        with _lock:
            keep = run not in _ended and child.process.returncode is None
            _busy.get(run, set()).discard(child)
            if keep:
                _idle[run].append(child)
        if not keep:
            child.close()
