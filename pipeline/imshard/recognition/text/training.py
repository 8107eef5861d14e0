"""Build a text model from typefaces."""

import re
from collections.abc import Sequence
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.font_variants import variants
from imshard.recognition.text.fonts import ASCII, SCALE, Face, Glyph
from imshard.recognition.text.model import FRAGMENT, NOT_CHARACTERS, SPECK, TextModel
from imshard.recognition.text.perceptron import fit_layers
from imshard.recognition.text.printing import Sample, print_line, print_texture
from imshard.recognition.text.segments import Edges, Ink, Segments, find_segments

_UNCLEAR = -1
_FRAGMENTS_A_CHARACTER = 1.2
_LINES_A_TEXTURE, _FRAGMENTS_A_TEXTURE = 25, 80
_LARGEST_FEATURE = 3
"""Examples are kept as bytes, in which 255 stands for this."""
_RARE = "[]{}|\\^`~_<>QZXqzj;"

# Log odds of a small letter, a capital, a digit, a sign and the end of the word, after each of those (in rows).
_AFTER = (
    (0.0, -3.0, -3.0, -0.5, 0.0),
    (-0.5, 0.0, -2.0, -0.5, 0.0),
    (-2.5, -2.0, 0.8, 0.0, 0.0),
    (-0.5, -0.5, 0.3, -1.5, 0.0),
    (0.0, 0.0, 0.0, -1.0, 0.0),
)
_LEAST_OVERLAP, _WHOLE_FROM, _FRAGMENT_BELOW = 0.55, 0.97, 0.86
"""A segment's overlap with a character, the last two as shares of the best. Those between them are not taught."""
_SWALLOWED = 0.6
"""A segment with this share of two characters is a fragment: a full stop must not vanish into a letter."""
_SPELLING_WEIGHT = 0.55
"""How much English's pairs of letters count, beside the odds in `_AFTER`."""


def train_model(faces: Sequence[Face], *, others: Sequence[tuple[str, Glyph]] = (), lines: int = 3200) -> TextModel:
    """Learn printable ASCII from `lines` random lines in the faces, along with `others`, which are labelled glyphs."""
    names = list(dict.fromkeys([*NOT_CHARACTERS, *ASCII, *(name for name, _ in others)]))
    numbers = {name: number for number, name in enumerate(names)}
    styles = [*faces, *(each for face in faces for each in variants(face))]
    random = np.random.default_rng(0)
    examples = [
        _examples(print_line(styles[number % len(styles)], random, others=others), numbers, random)
        for number in range(lines)
    ]
    examples += [_texture_examples(print_texture(random), random) for _ in range(lines // _LINES_A_TEXTURE)]
    features, classes = map(np.concatenate, zip(*examples, strict=True))
    del examples
    layers = fit_layers(features, classes, outputs=len(names), hidden=(384, 192), epochs=3)
    layers[0][:-1] /= _LARGEST_FEATURE
    return TextModel(np.array(names), layers, _transitions(names), _bearings(names, faces))


def _examples(sample: Sample, numbers: dict[str, int], random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """The features and classes of a line's characters and specks, and of some of its wrong segments."""
    segments = find_segments(sample.strip)
    classes = _true_classes(sample, segments, np.array([numbers[name] for name in sample.characters]))
    wrong = np.flatnonzero(classes == FRAGMENT)
    classes[random.permutation(wrong)[int(_FRAGMENTS_A_CHARACTER * len(sample.characters)) :]] = _UNCLEAR
    kept = classes != _UNCLEAR
    return _as_bytes(sample.strip, segments, kept), classes[kept]


def _texture_examples(strip: Ink, random: np.random.Generator) -> tuple[NDArray, NDArray]:
    segments = find_segments(strip)
    chosen = random.permutation(len(segments.firsts))[:_FRAGMENTS_A_TEXTURE]
    return _as_bytes(strip, segments, chosen), np.full(len(chosen), FRAGMENT)


def _as_bytes(strip: Ink, segments: Segments, runs: NDArray) -> NDArray[np.uint8]:
    features = Edges(strip).describe(*segments.spans(runs))
    return np.minimum(features * (255 / _LARGEST_FEATURE) + 0.5, 255).astype(np.uint8)


def _true_classes(sample: Sample, segments: Segments, written: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each segment's class, by how well its ink coincides with that of one character."""
    if not len(segments.firsts):
        return np.empty(0, np.intp)
    rows, columns = np.nonzero(sample.owners[::SCALE])
    shape = (sample.strip.shape[1] + 1, len(written))
    cells = np.ravel_multi_index((columns // SCALE + 1, sample.owners[::SCALE][rows, columns] - 1), shape)
    before = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).cumsum(axis=0)
    lefts, rights = segments.spans()
    shared = before[rights] - before[lefts]
    held = shared.sum(axis=1, keepdims=True)
    overlap = shared / np.maximum(held + before[-1] - shared, 1)
    nearest, best = overlap.argmax(axis=1), overlap.max(axis=1)
    attainable = overlap.max(axis=0)[nearest]
    classes = np.where(best < _FRAGMENT_BELOW * attainable, FRAGMENT, _UNCLEAR)
    classes = np.where((best > _LEAST_OVERLAP) & (best >= _WHOLE_FROM * attainable), written[nearest], classes)
    classes[np.count_nonzero(shared > _SWALLOWED * before[-1], axis=1) > 1] = FRAGMENT
    return np.where(held[:, 0] == 0, SPECK, classes)


def _transitions(names: list[str]) -> NDArray[np.float32]:
    """Words seldom mix cases and digits; and, more weakly, letters pair as in the English of Python's own help."""
    tests = (str.islower, str.isupper, str.isdigit, lambda name: name != " ", bool)
    kinds = [next(kind for kind, test in enumerate(tests) if test(name)) for name in names]
    odds = np.array(_AFTER, np.float32)[np.ix_(kinds, kinds)]

    words = " ".join(sorted(set(re.findall(r"\b[a-z]{2,}\b", " ".join(topics.values())))))
    letters = np.frombuffer(words.encode(), np.uint8) % 32  # The space is 0, and the letters 1 to 26.
    pairs = np.full((27, 27), 3.0)
    np.add.at(pairs, (letters[:-1], letters[1:]), 1)
    affinity = np.log(pairs * pairs.sum() / np.outer(pairs.sum(axis=1), pairs.sum(axis=0)))
    spelt = [number for number, name in enumerate(names) if re.fullmatch("[A-Za-z ]", name)]
    places = [ord(names[number]) % 32 for number in spelt]
    odds[np.ix_(spelt, spelt)] += _SPELLING_WEIGHT * affinity[np.ix_(places, places)].clip(-3, 1)
    odds[:, np.isin(names, list(_RARE))] -= 1
    return odds


def _bearings(names: list[str], faces: Sequence[Face]) -> NDArray[np.float32]:
    def usual(name: str) -> NDArray[np.float64]:
        known = [(face[name].before, face[name].after) for face in faces if name in face]
        return np.asarray(np.median(known or [(2, 2)], axis=0))

    return np.array([usual(name) for name in names], np.float32) / np.float32(SCALE)
