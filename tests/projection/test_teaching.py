import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from imshard.projection import ColumnGroup, choose_sample, fit_projection, sample_size


def collection(count, classes):
    """Labels, a student's features in which lighting drowns the subject, and a teacher's that show the subject."""
    random = np.random.default_rng(0)
    labels = np.arange(count) % classes
    lighting = random.normal(size=(count, 10)) @ random.normal(size=(10, 150))
    student = 0.6 * random.normal(size=(classes, 150))[labels] + lighting + random.normal(size=(count, 150))
    teacher = random.normal(size=(classes, 40))[labels] + 0.3 * random.normal(size=(count, 40))
    return labels, student.astype(np.float16), teacher.astype(np.float16)


def vectors(fitted_on, rows, lesson=None):
    return fit_projection(fitted_on, [ColumnGroup(150)], dimensions=64, seed=0, lesson=lesson).apply(rows)


def precision(points, labels):
    cosines = points @ points.T - 3 * np.eye(len(points))
    nearest = np.argsort(-cosines, axis=1)[:, : np.bincount(labels).min() - 1]
    return (labels[nearest] == labels[:, None]).mean()


def test_a_lesson_helps_images_that_the_teacher_never_saw():
    labels, student, teacher = collection(1200, 20)
    known, new = student[:800], student[800:]
    sample = choose_sample(known, 300, seed=0)
    taught = precision(vectors(known, new, (student[sample], teacher[sample])), labels[800:])
    assert taught > precision(vectors(known, new), labels[800:]) + 0.2


@pytest.mark.parametrize(("count", "classes"), [(5, 2), (12, 4), (60, 3), (200, 40)])
def test_a_lesson_is_never_worse_on_a_small_collection(count, classes):
    labels, student, teacher = collection(count, classes)
    taught = precision(vectors(student, student, (student, teacher)), labels)
    assert taught >= max(0.9, precision(vectors(student, student), labels))


def test_images_that_the_teacher_confuses_stay_apart():
    _, student, _ = collection(100, 5)
    points = vectors(student, student, (student, np.ones((100, 40))))
    assert (points @ points.T - np.eye(100)).max() < 0.99


def test_the_sample_reaches_rare_subjects():
    random = np.random.default_rng(0)
    labels = np.concatenate([np.zeros(2000, int), np.arange(1, 21)])
    rows = random.normal(size=(21, 60))[labels] + 0.05 * random.normal(size=(len(labels), 60))
    assert len(set(labels[choose_sample(rows, 80, seed=0)])) == 21


@settings(derandomize=True, deadline=None, max_examples=30)
@given(rows=st.integers(0, 60), count=st.integers(0, 70), different=st.integers(1, 60), seed=st.integers(0, 9))
def test_a_sample_is_seeded_ascending_and_free_of_repeats(rows, count, different, seed):
    features = np.random.default_rng(0).normal(size=(different, 12))[np.arange(rows) % different]
    sample = choose_sample(features, count, seed=seed)
    assert sample.tolist() == sorted(set(sample) & set(range(rows)))
    assert len(sample) == min(rows, count)
    np.testing.assert_array_equal(sample, choose_sample(features, count, seed=seed))


def test_the_sample_grows_slowly_with_the_collection():
    assert [sample_size(images) for images in (5, 1024, 4096, 65_536, 10**8)] == [5, 1024, 1024, 2048, 4096]
