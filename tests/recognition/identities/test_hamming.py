import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.stats import binom

from imshard.recognition.identities.hamming import FREEDOM, TURN, TYPICAL_OVERLAP, distances, threshold


def random_codes(count, visible, seed):
    bits = np.random.default_rng(seed).random((count, 5, 2048)) < np.array([0.5] * 4 + [visible])[:, None]
    return np.packbits(bits, axis=2).reshape(count, -1)


def plain_distance(first, second):
    first, second = (np.unpackbits(code).reshape(5, -1).astype(bool) for code in (first, second))
    results = []
    for step in range(-TURN, TURN + 1):
        turned = np.roll(first, 8 * step, axis=1)
        valid = turned[4] & second[4]
        raw = (turned != second)[:4, valid].mean() if valid.any() else 0.5
        results.append(0.5 - (0.5 - raw) * min(1, np.sqrt(valid.mean() / TYPICAL_OVERLAP)))
    return min(results)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(visible=st.floats(0, 1), seed=st.integers(0, 1000))
def test_distances_agree_with_a_count_of_single_bits(visible, seed):
    codes = random_codes(3, visible, seed)
    expected = [[plain_distance(first, second) for second in codes] for first in codes]
    np.testing.assert_allclose(distances(codes, codes), expected, atol=1e-5)
    np.testing.assert_allclose(expected, np.transpose(expected), atol=1e-9)


def test_a_turned_code_is_found_in_a_large_gallery():
    gallery = random_codes(700, 0.9, 0)
    found = distances(np.roll(gallery[650].reshape(5, -1), -TURN, axis=1).reshape(1, -1), gallery)[0]
    assert found[650] == 0
    assert np.delete(found, 650).min() > 0.45


def test_a_few_bits_that_agree_are_no_match():
    code = random_codes(1, 0.02, 0)
    assert distances(code, code)[0, 0] > threshold(1e-6)


@pytest.mark.parametrize(("rate", "gallery"), [(1e-3, 1), (1e-6, 1), (1e-6, 10**6)])
def test_the_threshold_is_the_largest_that_the_binomial_allows(rate, gallery):
    bits = round(threshold(rate, gallery) * FREEDOM)
    chances = binom.cdf([bits, bits + 1], FREEDOM, 0.5) * gallery * (2 * TURN + 1)
    assert chances[0] <= rate < chances[1]
