"""Any history of changes, crashes and reruns ends where a fresh build would."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import imshard
from imshard.run import STAGES
from tests.support import assert_each_finds_itself, build, column, contents, statuses, write

NAMES = st.sampled_from([f"{folder}/{number}.jpg" for folder in "ab" for number in range(4)])
CONTENTS = st.integers(0, 5) | st.just(b"broken")


class Crash(Exception):
    pass


class Nights(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.source, self.store = self.root / "in", self.root / "store"

    def run(self, store, **options):
        return build(self.source, store, settings={"shard_size": 4}, allow_deletions=True, **options)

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

    @rule(before=st.sampled_from(STAGES[1:]))
    def crash(self, before):
        def crashing(job, draft):
            raise Crash

        published = contents(self.store)
        with pytest.raises(Crash):
            self.run(self.store, wrap=lambda stage: crashing if stage is before else stage)
        assert contents(self.store) == published

    @rule()
    def rerun(self):
        self.run(self.store)

    @rule()
    def gc(self):
        imshard.gc(self.store, keep_days=0)

    def teardown(self):
        if self.store.exists():
            summary, fresh = self.run(self.store), self.root / "fresh"
            assert summary.listed == self.run(fresh).listed
            assert (contents(self.store), statuses(self.store)) == (contents(fresh), statuses(fresh))
            ids = column(self.store, "id")
            assert len(set(ids.values())) == len(ids)
            assert_each_finds_itself(self.store, list(ids))
            assert self.run(self.store).snapshot == summary.snapshot
            assert imshard.check(self.store).damaged == []
        shutil.rmtree(self.root)


TestNights = Nights.TestCase
TestNights.settings = settings(
    derandomize=True, deadline=None, max_examples=8, stateful_step_count=16, suppress_health_check=list(HealthCheck)
)
