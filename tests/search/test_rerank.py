import numpy as np
from hypothesis import given, settings, strategies as st

from imshard.search.rerank import candidate_count, rerank


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def groups(count, classes, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    return labels, unit(random.normal(size=(classes, 64))[labels] + 1.3 * random.normal(size=(count, 64)))


def search(query, stored, k):
    """Row numbers in the plain order and in the new one."""
    plain = np.argsort(-(stored @ query), kind="stable")[: candidate_count(k)]
    return plain[:k], plain[np.argsort(-rerank(query, stored[plain]), kind="stable")][:k]


def test_queries_from_inside_and_outside_find_more_of_their_group():
    labels, points = groups(1560, 60)
    for queries in (range(60), range(1500, 1560)):
        hits = [labels[np.array(search(points[row], points[:1500], 25))] == labels[row] for row in queries]
        plain, reranked = np.mean(hits, axis=(0, 2))
        assert reranked > plain + 0.1


def test_a_lone_match_stays_ahead_of_a_crowd():
    _, points = groups(1000, 20)
    random = np.random.default_rng(1)
    for crowd in points[:20]:
        match = unit(random.normal(size=64))
        query = unit(match + 0.8 * crowd)
        stored = np.vstack([match, points[20:]])
        assert search(query, stored, 1)[1].tolist() == [0]
        assert search(query, np.vstack([stored, query]), 2)[1].tolist() == [len(stored), 0]


def test_the_five_nearest_stay_among_the_first_ten():
    _, points = groups(820, 20)
    for query in points[800:]:
        plain, reranked = search(query, points[:800], 10)
        assert set(plain[:5]) <= set(reranked)


def test_asking_for_more_results_leaves_the_first_ones_alone():
    _, points = groups(1500, 30)
    np.testing.assert_array_equal(search(points[0], points, 10)[1], search(points[0], points, 1000)[1][:10])


def test_a_score_belongs_to_its_image():
    _, points = groups(300, 10)
    points = np.vstack([points, points[100:200]])
    plain = np.argsort(-(points @ points[0]), kind="stable")
    scores = rerank(points[0], points[plain])[plain.argsort()]
    twins = ~np.isin(np.arange(100, 200), plain[:7])  # The very nearest are held in place.
    np.testing.assert_allclose(scores[100:200][twins], scores[300:][twins], atol=1e-5)
    assert scores[0] == scores.max() > 0.99999


@settings(derandomize=True, deadline=None, max_examples=100)
@given(count=st.integers(0, 60), different=st.integers(1, 60), width=st.integers(1, 16), stored=st.booleans())
def test_scores_stay_within_the_cosines_and_the_nearest_keeps_its_own(count, different, width, stored):
    points = unit(np.random.default_rng(count).normal(size=(different + 1, width)))
    query, candidates = points[0 if stored else -1], points[np.arange(count) % different]
    candidates = candidates[np.argsort(-(candidates @ query))]
    with np.errstate(all="raise"):
        scores = rerank(query, candidates)
    assert scores.dtype == np.float32
    assert (scores <= 1).all()
    np.testing.assert_allclose(scores[:1], candidates[:1] @ query, atol=1e-6)
    assert (scores <= scores[:1] + 1e-6).all()
    assert (scores >= candidates[-1:] @ query - 1e-6).all()
