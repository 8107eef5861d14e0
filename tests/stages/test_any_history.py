"""Any history of changes, outages, crashes and reruns ends where a fresh build would, with what people last said."""

import shutil
import tempfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import imshard
from imshard.errors import StoreError, UsageError
from imshard.run import STAGES, maintain
from tests.support import PIXELS, assert_each_finds_itself, build, column, contents, statuses, with_comment, write

NAMES = st.sampled_from([f"{folder}/{number}.jpg" for folder in "ab" for number in range(4)])
CONTENTS = st.integers(0, 5) | st.just(b"broken")
LABELS = st.sampled_from(["cat", "dog", "owl"])
PICKS = st.integers(0, 30)
SETTINGS = st.sampled_from(
    [PIXELS, {"descriptors": {"hsv": {}}}, {"projection.dimensions": 4}, {"limits.max_pixels": 10**6}, {"seed": 1}]
)


class Crash(Exception):
    pass


class Nights(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.source, self.store, self.options, self.chosen = self.root / "in", self.root / "store", {}, PIXELS

    def run(self, store, **options):
        options = self.options | {"settings": self.chosen | {"shard_size": 4}, "allow_deletions": True} | options
        return build(self.source, store, **options)

    @rule(before=st.sampled_from(STAGES[1:]))
    def crash(self, before):
        def crashing(job, draft):
            raise Crash

        published = contents(self.store), column(self.store, "label")
        with pytest.raises(Crash):
            self.run(self.store, wrap=lambda stage: crashing if stage is before else stage)
        assert (contents(self.store), column(self.store, "label")) == published

    @rule()
    def gc(self):
        imshard.gc(self.store, keep_days=0)

    def teardown(self):
        if self.store.exists():
            self.night()
            summary, fresh = self.run(self.store), self.root / "fresh"
            assert summary.listed == self.run(fresh).listed
            assert (contents(self.store), statuses(self.store)) == (contents(fresh), statuses(fresh))
            ids = column(self.store, "id")
            assert len(set(ids.values())) == len(ids)
            assert_each_finds_itself(self.store, list(ids))
            assert self.run(self.store).snapshot == summary.snapshot
            assert imshard.check(self.store).damaged == []
        shutil.rmtree(self.root)


class AnyFiles(Nights):
    """Few names and few contents, so that files collide in every way."""

    @initialize()
    def begin(self):
        for seed, name in enumerate(["anchor.jpg", "a/0.jpg", "a/1.jpg", "b/0.jpg", "b/1.jpg"]):
            write(self.source / name, seed)
        self.run(self.store)

    @rule(name=NAMES, content=CONTENTS)
    def add_or_edit(self, name, content):
        write(self.source / name, content)

    @rule(old=NAMES, new=NAMES)
    def move(self, old, new):
        if (self.source / old).exists():
            (self.source / old).replace(self.source / new)

    @rule(name=NAMES)
    def delete(self, name):
        (self.source / name).unlink(missing_ok=True)

    @rule()
    def night(self):
        self.run(self.store)


@dataclass(eq=False)
class Photo:
    """A file as its owner knows it."""

    path: Path
    seen: Path | None = None
    """Its path in the newest snapshot."""
    id: int | None = None
    label: str | None = None
    parted: set = field(default_factory=set)
    changed: set = field(default_factory=set)
    """What has happened to it since a run saw it."""


class WhatPeopleSaid(Nights):
    """The owner knows which file is which, and so must the store.

    Nobody could follow a file whose name and picture both change unseen, so a night comes between those two.
    """

    @initialize()
    def begin(self):
        self.numbers, self.rows, self.edited_rows, self.trash = count(), {}, set(), []
        self.photos, self.mounted = [], True
        for folder in ("a", "a", "a", "mount", "mount", "mount"):
            self.add(folder)
        self.twins = [Photo(write(self.source / folder / "twin.jpg", 1000)) for folder in ("a", "mount")]
        self.photos += self.twins
        write(self.source / "anchor.jpg", 1001)
        self.options = {"labels": write(self.root / "labels.csv", b"path,label\n")}
        self.night()

    def present(self):
        return [each for each in self.photos if each.path.exists()]

    def pick(self, number, *, after=()):
        """A file that has no twin, and that a run has seen since the changes named."""
        photos = [each for each in self.present() if each not in self.twins]
        photo = photos[number % len(photos)] if photos else self.add("a")
        if photo.changed.intersection(after):
            self.night()
        return photo

    def add(self, folder):
        number = next(self.numbers)
        self.photos.append(Photo(write(self.source / folder / f"{number}.jpg", number)))
        return self.photos[-1]

    @rule()
    def arrive(self):
        self.add("a")

    @rule(number=PICKS)
    def edit(self, number):
        photo = self.pick(number, after=["name", "absence"])
        write(photo.path, next(self.numbers))
        photo.changed.add("picture")

    @rule(number=PICKS, retag=st.booleans())
    def rename(self, number, retag):
        photo = self.pick(number, after=["picture", "row"])
        photo.path = photo.path.rename(photo.path.with_stem(str(next(self.numbers))))
        photo.changed.add("name")
        if retag:
            write(photo.path, with_comment(photo.path.read_bytes(), photo.path.name.encode()))

    @rule(number=PICKS)
    def put_in_the_trash(self, number):
        photo = self.pick(number, after=["picture"])
        self.trash.append((photo, photo.path.rename(self.root / photo.path.name)))
        photo.changed.add("absence")

    @rule()
    def restore(self):
        for photo, file in [each for each in self.trash if each[0].path.parent.exists()]:
            self.trash.remove((photo, file))
            file.rename(photo.path)

    @rule()
    def mount_or_unmount(self):
        if any("picture" in each.changed for each in self.present()):
            self.night()
        places = [self.source / "mount", self.root / "unmounted"]
        Path.rename(*(places if self.mounted else reversed(places)))
        self.mounted = not self.mounted
        for photo in self.photos:
            photo.changed.add("absence")

    @rule(number=PICKS, label=LABELS | st.none())
    def label(self, number, label):
        if stored := [each for each in self.photos if each.seen and each.path not in self.edited_rows]:
            photo = stored[number % len(stored)]
            imshard.open(self.store).label({photo.seen: label})
            photo.label = label

    @rule(number=PICKS)
    def edit_the_label_file(self, number):
        photo = self.pick(number)
        photo.label = self.rows[photo.path] = f"row-{next(self.numbers)}"
        photo.changed.add("row")
        self.edited_rows.add(photo.path)
        rows = "".join(f"{path},{label}\n" for path, label in self.rows.items())
        write(self.options["labels"], f"path,label\n{rows}".encode())

    @precondition(lambda self: all(each.seen for each in self.twins))
    @rule()
    def part_the_twins(self):
        imshard.open(self.store).mark_distinct(*(each.seen for each in self.twins))
        self.twins[0].parted.add(self.twins[1])

    @rule(chosen=SETTINGS)
    def change_settings(self, chosen):
        self.chosen = self.chosen | chosen

    @rule()
    def roll_back(self):
        try:
            imshard.rollback(self.store)
        except (StoreError, UsageError):  # gc has freed that snapshot, or there is none.
            return
        paths = {id: Path(path) for path, id in column(self.store, "id").items()}
        for photo in self.photos:
            photo.seen = paths.get(photo.id)
            photo.changed |= {"name", "absence"}

    @rule()
    def maintain(self):
        maintain(self.store, workers=1)

    @rule(refit=st.booleans())
    def night(self, refit=False):
        self.run(self.store, refit=refit)
        ids, labels, present = column(self.store, "id"), column(self.store, "label"), self.present()
        for photo in self.photos:
            photo.seen = photo.path if photo in present else None
        for photo in present:
            photo.id, photo.changed = photo.id or ids[str(photo.path)], set()
            self.edited_rows.discard(photo.path)
            assert (ids[str(photo.path)], labels[str(photo.path)]) == (photo.id, photo.label)
        grouped = imshard.open(self.store).duplicates()["id"].to_pylist()
        assert (self.twins[0].id in grouped) == (self.mounted and not self.twins[0].parted)


FIXED = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
TestAnyFiles, TestWhatPeopleSaid = AnyFiles.TestCase, WhatPeopleSaid.TestCase
TestAnyFiles.settings = settings(FIXED, max_examples=8, stateful_step_count=16)
TestWhatPeopleSaid.settings = settings(FIXED, max_examples=8, stateful_step_count=30)
