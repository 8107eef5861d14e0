"""SIGKILL at random moments of indexing, labelling, training and gc, on one store that lives through them all.

Each victim is forked from a process that has its imports, so that kills land in the work and not in starting up.
"""

import argparse
import logging
import multiprocessing
import os
import random
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

import imshard
from benchmarks.measure import print_table

FORKS = multiprocessing.get_context("forkserver")
PRELOADED = ["imshard.run", "imshard.api", "imshard.execution.dask_clusters", "imshard.learn.supervised.ensemble"]
SETTINGS = {"shard_size": 16, "classifier.enabled": True, "classifier.members": ["gaussian"]}
CLASSES = ("cat", "dog", "owl")


def index(_: Connection, root: Path) -> None:
    imshard.index(root / "in", store=root / "store", profile="fast", labels=root / "labels.csv", settings=SETTINGS)


def train(_: Connection, root: Path) -> None:
    imshard.train(root / "labels.csv", store=root / "store")


def label(saved: Connection, root: Path, writes: list[dict[int, str]]) -> None:
    photos = imshard.open(root / "store")
    for labels in writes:
        photos.label(labels)
        saved.send(labels)


def gc(_: Connection, root: Path) -> None:
    imshard.gc(root / "store", keep_days=0)


def quietly(work: Callable[..., None], pipe: Connection, *arguments: Any) -> None:
    logging.disable(logging.WARNING)
    pipe.send("started")
    work(pipe, *arguments)


class Life:
    """A collection, and what its owner knows to be true of it."""

    def __init__(self, root: Path, photographs: list[Path]) -> None:
        self.root, self.store, self.chance, self.numbers = root, root / "store", random.Random(0), count()
        self.photographs = self.chance.sample(photographs, len(photographs))
        self.ids: dict[str, int] = {}
        self.labels: dict[int, str | None] = {}
        self.rows: dict[str, str] = {}
        self.seconds: dict[Callable[..., None], list[float]] = {}
        for folder in ("kept", "kept", "kept", "mount"):
            self.add(folder, 30)
        self.twins = [root / "in/kept/twin.jpg", root / "in/kept/other-twin.jpg"]
        for twin in self.twins:
            shutil.copy(self.photographs[0], twin)
        edited = self.edit_rows(sorted(map(str, root.glob("in/*/[0-9]*"))), 60)
        self.run(index)
        self.learn(edited)
        imshard.open(self.store).mark_distinct(*self.twins)

    def add(self, folder: str, number: int) -> None:
        (self.root / "in" / folder).mkdir(parents=True, exist_ok=True)
        for _ in range(number):
            shutil.copy(self.photographs.pop(), self.root / f"in/{folder}/{next(self.numbers)}.jpg")

    def edit_rows(self, paths: list[str], number: int) -> dict[str, str]:
        chosen = self.chance.sample(paths, number)
        edited = {
            path: self.chance.choice([each for each in CLASSES if each != self.rows.get(path)]) for path in chosen
        }
        self.rows |= edited
        (self.root / "labels.csv").write_text("path,label\n" + "".join(f"{a},{b}\n" for a, b in self.rows.items()))
        return edited

    def shown(self) -> dict[str, tuple[int, str | None]]:
        return {row["path"]: (row["id"], row["label"]) for row in imshard.open(self.store).images().to_pylist()}

    def learn(self, edited: dict[str, str]) -> bool:
        """Take in a finished run, and say whether the store shows every file, with its id and its last label."""
        shown = self.shown()
        self.ids = {path: id for path, (id, _) in shown.items()} | self.ids
        self.labels |= {self.ids[path]: label for path, label in edited.items()}
        present = map(str, self.root.glob("in/*/*"))
        return shown == {path: (self.ids.get(path), self.labels.get(self.ids.get(path, 0))) for path in present}

    def is_whole(self) -> bool:
        parted = str(self.twins[0]) not in imshard.open(self.store).duplicates()["path"].to_pylist()
        return parted and not imshard.check(self.store).damaged

    def run(self, work: Callable[..., None], *arguments: Any, kill: bool = False) -> tuple[bool, list[Any]]:
        """Whether a kill landed, and what the process had reported as saved. A killed one's lease is expired."""
        ours, theirs = FORKS.Pipe(duplex=False)
        process = FORKS.Process(target=quietly, args=(work, theirs, self.root, *arguments))
        process.start()
        ours.recv()
        start, landed = time.monotonic(), False
        process.join(self.chance.uniform(0, max(self.seconds[work][-5:])) if kill and work in self.seconds else None)
        with suppress(psutil.NoSuchProcess):
            driver = psutil.Process(process.pid)
            workers = driver.children()
            for victim in self.chance.choice([[driver], [driver, *workers], workers[:1] or [driver]]):
                victim.kill()
                landed = victim != driver or landed
        process.join()
        if process.exitcode not in (0, -9):
            raise SystemExit(f"{work.__name__} failed.")
        if not landed and not process.exitcode:
            self.seconds.setdefault(work, []).append(1.1 * (time.monotonic() - start))
        for lease in self.store.glob("runs/leases/*"):
            os.utime(lease, (0, 0))
        return landed or process.exitcode == -9, [ours.recv() for _ in iter(ours.poll, False)]

    def interrupt(self, work: Callable[..., None], edited: dict[str, str]) -> tuple[bool, bool]:
        """After the kill the store is as it was, or as the run meant to leave it. The rerun must finish the job."""
        before, snapshot = self.shown(), imshard.open(self.store).snapshot
        landed, _ = self.run(work, kill=True)
        whole = self.is_whole()
        if imshard.open(self.store).snapshot == snapshot:
            whole &= self.shown() == before or (work is train and self.learn(edited))
            self.run(work)
        return landed, whole & self.learn(edited)

    def indexing(self) -> tuple[bool, bool]:
        self.add("kept", 8)
        old = self.chance.choice(
            sorted(each for each in self.ids if each not in self.rows and "/kept/" in each and "twin" not in each)
        )
        self.ids[str(Path(old).rename(Path(old).with_stem(str(next(self.numbers)))))] = self.ids.pop(old)
        places = [self.root / "in/mount", self.root / "away"]
        Path.rename(*(places if places[0].exists() else places[::-1]))
        return self.interrupt(index, self.edit_rows([each for each in self.rows if "/kept/" in each], 5))

    def training(self) -> tuple[bool, bool]:
        return self.interrupt(train, self.edit_rows([each for each in self.rows if "/kept/" in each], 5))

    def labelling(self) -> tuple[bool, bool]:
        ids = [id for id, _ in self.shown().values()]
        writes = [{id: self.chance.choice(CLASSES) for id in self.chance.sample(ids, 3)} for _ in range(5)]
        landed, saved = self.run(label, writes, kill=True)
        for labels in saved:
            self.labels |= labels
        if not self.learn({}) and len(saved) < len(writes):  # The write in hand may be there, but only whole.
            self.labels |= writes[len(saved)]
        return landed, self.learn({}) and self.is_whole()

    def collecting(self) -> tuple[bool, bool]:
        for folder in sorted(self.store.glob("segments/*"))[-40:]:  # So that there is always much to free.
            shutil.copytree(folder, folder.with_name(f"00000001-{next(self.numbers):016x}"), copy_function=os.link)
        landed, _ = self.run(gc, kill=True)
        return landed, self.learn({}) and self.is_whole()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with 2,000 or more photographs")
    parser.add_argument("--kills", type=int, default=300)
    arguments = parser.parse_args()
    FORKS.set_forkserver_preload(["__main__", *PRELOADED])
    kills: Counter[str] = Counter()
    losses: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        life = Life(Path(scratch), sorted(arguments.photos.rglob("*.jpg")))
        rounds = {
            "indexing": life.indexing,
            "labelling": life.labelling,
            "training": life.training,
            "gc": life.collecting,
        }
        while due := [name for name in rounds if kills[name] < arguments.kills / len(rounds)]:
            for name in due:
                landed, whole = rounds[name]()
                kills[name] += landed
                losses[name] += not whole
    print_table([{"during": name, "kills": kills[name], "rounds with anything lost": losses[name]} for name in rounds])


if __name__ == "__main__":
    main()
