import numpy as np
import pytest
from scipy.stats import norm

from imshard.config import ProjectionSettings
from imshard.projection import ColumnGroup
from imshard.projection.fitter import Fitter
from imshard.recognition.identities.faces import Impostors, measure_impostors, unseen_rank_one, unseen_trials
from imshard.recognition.identities.rates import Trials, error_rates, sample_people


def fitter(width, **settings):
    return Fitter((ColumnGroup(width),), ProjectionSettings(**settings), seed=0)


def test_two_normal_distributions_give_their_known_rates():
    genuine, impostor = np.random.default_rng(0).normal([[0], [3]], 1, (2, 50_000)).astype(np.float32)
    report = error_rates(Trials(genuine, impostor), 1.0)
    measured = [report[name] for name in ("eer", "decidability", "false_match_rate", "false_non_match_rate")]
    assert measured == pytest.approx([norm.cdf(-1.5), 3, norm.cdf(-2), norm.cdf(-1)], rel=0.06)
    for point in report["det"]:
        assert point["false_match_rate"] == pytest.approx(np.mean(impostor < point["threshold"]))
        assert point["false_non_match_rate"] == pytest.approx(np.mean(genuine >= point["threshold"]))


def test_distances_that_do_not_overlap_give_no_error():
    assert error_rates(Trials(np.float32([0.1, 0.2]), np.float32([0.21, 0.5])), 0.3)["eer"] == 0


def test_a_sample_keeps_people_together_and_lets_none_fill_it():
    people = np.append(np.arange(300) % 100, np.full(1000, 100))
    counts = np.bincount(people[sample_people(people, 100, 0)], minlength=101)
    assert counts.sum() == 100 and counts[100] <= 10 and np.count_nonzero(counts[:100] % 3) <= 1


def test_a_face_threshold_lets_through_the_share_of_strangers_that_was_asked_for():
    vectors = np.random.default_rng(0).normal(size=(1000, 64))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    apart = Trials.among(1 - vectors @ vectors.T, np.arange(1000)).impostor
    model = Impostors.of(apart[:20_000], tail=0.01)
    assert np.mean(apart < model.threshold(1e-3)) == pytest.approx(1e-3, rel=0.4)
    assert model.threshold(0.1, gallery=100) == pytest.approx(model.threshold(1e-3))


def test_labels_that_mean_nothing_are_not_flattered_by_a_fit_to_them():
    features, people = np.random.default_rng(0).normal(size=(90, 200)), np.arange(90) // 6
    fit = fitter(200, supervised=True)
    vectors = fit(features, people).apply(features)
    assert error_rates(Trials.among(1 - vectors @ vectors.T, people), 0.5)["eer"] < 0.05
    assert error_rates(unseen_trials(features, people, fit), 0.5)["eer"] > 0.4
    assert unseen_rank_one(features, people, fit) < 0.25


def test_discriminants_learn_to_ignore_what_varies_within_a_class():
    random, people = np.random.default_rng(0), np.arange(120) // 12
    features = random.normal(size=(10, 12))[people] + random.normal(size=(120, 12)) * np.repeat([0.2, 3], 6)
    plain, fisher = (unseen_rank_one(features, people, fitter(12, supervised=each)) for each in (False, True))
    assert fisher > plain + 0.1


def test_too_few_faces_give_no_threshold():
    assert measure_impostors(np.eye(5), np.full(5, -1), fitter(5)) is None
