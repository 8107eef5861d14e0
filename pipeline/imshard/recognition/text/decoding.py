"""The likeliest reading of a strip: Viterbi's algorithm on a hidden Markov model over the candidate cuts.

A state is a cut and the character that ends there. The network scores the ink between two cuts as each character,
and the model's transitions score each character after the last.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.model import SPECK, TextModel
from imshard.recognition.text.segments import CAPITAL, Ink, Segments, describe, find_segments

_UNLIKELY = -7.0
"""The log probability below which a reading is not tried, and at which a piece may be skipped."""
_BEAM = 4.0
_WORD_GAP = 0.36 * CAPITAL


class Reading(NamedTuple):
    text: str
    confidence: float
    """The mean log probability of the characters and of the ink that was skipped."""


class _Step(NamedTuple):
    total: float
    earlier: Any
    segment: int
    label: int
    score: float


def decode(strip: Ink, model: TextModel) -> Reading:
    segments = find_segments(strip)
    lefts, rights = segments.lefts[segments.firsts], segments.rights[segments.lasts]
    scores = model.log_probabilities(describe(strip, lefts, rights))
    steps = _best_path(segments, scores, model.transitions)
    letters = [step for step in steps if step.label != SPECK]
    if not letters:
        return Reading("", _UNLIKELY)
    chosen, labels = [step.segment for step in letters], [step.label for step in letters]
    spaces = _spaces(lefts[chosen], rights[chosen], model.bearings[labels])
    text = "".join(" " * space + name for space, name in zip([0, *spaces.tolist()], model.names[labels], strict=True))
    return Reading(text, sum(step.score for step in steps) / len(letters))


def _best_path(segments: Segments, scores: NDArray[np.float32], transitions: NDArray[np.float32]) -> list[_Step]:
    """The best steps through every piece. The state at a cut is the last character, or SPECK between words."""
    firsts, lasts = segments.firsts.tolist(), segments.lasts.tolist()
    scores = scores.copy()
    single = segments.firsts == segments.lasts
    scores[single, SPECK] = np.maximum(scores[single, SPECK], _UNLIKELY)
    tried = scores >= np.maximum(scores[:, SPECK:].max(axis=1, keepdims=True) - _BEAM, _UNLIKELY)
    tried[:, :SPECK] = False
    breaks = [*(segments.lefts[1:] - segments.rights[:-1] > _WORD_GAP).tolist(), True]
    odds = transitions.item
    states: list[dict[int, _Step]] = [{} for _ in range(len(segments.lefts) + 1)]
    states[0][SPECK] = _Step(0.0, None, 0, SPECK, 0.0)
    for segment, label, score in zip(*np.argwhere(tried).T.tolist(), scores[tried].tolist(), strict=True):
        ends_word, after = breaks[lasts[segment]], states[lasts[segment] + 1]
        for previous, step in states[firsts[segment]].items():
            state = previous if label == SPECK else label
            total = step.total + score + (odds(previous, label) if label != SPECK else 0)
            if ends_word and state != SPECK:
                state, total = SPECK, total + odds(state, SPECK)
            if state not in after or total > after[state].total:
                after[state] = _Step(total, step, segment, label, score)
    path = [states[-1][SPECK]]
    while path[-1].earlier is not None:
        path.append(path[-1].earlier)
    return path[-2::-1]


def _spaces(lefts: NDArray[np.intp], rights: NDArray[np.intp], bearings: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether a space lies between each character and the next."""
    if len(lefts) < 2:
        return np.zeros(0, bool)
    strides = np.diff(lefts + rights) / 2
    pitch = np.quantile(strides, 0.4)
    if len(strides) >= 5 and np.mean(np.abs(strides / pitch - np.maximum(np.round(strides / pitch), 1))) < 0.075:
        return np.asarray(strides > 1.55 * pitch)  # A typewriter's letters are evenly spread, however narrow.
    gaps = lefts[1:] - rights[:-1] - bearings[1:, 0] - bearings[:-1, 1]
    # A few gaps say little about how loosely the line is set, so they are pooled with some ordinary ones.
    gaps -= np.median(np.append(gaps, (0, 0)))
    wide = gaps[(gaps > 0.16 * CAPITAL) & (gaps < CAPITAL)]
    return np.asarray(gaps > 0.6 * np.median(np.append(wide, 0.36 * CAPITAL)))
