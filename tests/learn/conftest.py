import numpy as np
import pytest

from imshard.learn import spans


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few hundred rows span several blocks."""
    monkeypatch.setattr(spans, "BLOCK_ROWS", 100)


@pytest.fixture(scope="session")
def blobs():
    def make(count, width, groups, *, gap=4.0, seed=0):
        """Rows around random centres, with unequal column spreads, and each row's group."""
        random = np.random.default_rng(seed)
        labels = random.permutation(np.arange(count) % groups)
        noise = random.standard_normal((count, width)) * np.linspace(1, 0.5, width)
        return gap * random.standard_normal((groups, width))[labels] + noise, labels

    return make
