"""The likeliest reading of a strip: Viterbi's algorithm on a hidden Markov model over the candidate cuts.

A state is a cut and the character that ends there. The network scores the ink between two cuts as each character,
and the model's transitions score each character after the last.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median, median_low
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.model import FRAGMENT, SPECK, TextModel
from imshard.recognition.text.segments import CAPITAL, Edges, Ink, Segments, find_segments

_UNLIKELY = -7.0
"""The log probability below which a reading is not tried, and at which a piece may be skipped."""
_BEAM = 4.0
_WHOLE = -6.0
"""The log probability of being a fragment below which a run of ink between two gaps is taken as one character."""
_COLUMNS_AT_ONCE = 2000
_WORD_GAP = 0.36 * CAPITAL
_PITCH_ERROR, _PITCH_ERROR_A_LETTER, _MOST_PITCH_ERROR = 0.05, 0.003, 0.115
"""How far a typewriter's letters may stray from whole cells. A short line may be even by chance, so it gets less."""
_WIDE_GAP, _LEAST_SPACE = 0.18 * CAPITAL, 0.58
"""Gaps above the first show how wide a line's spaces are, and a space is this share of their median or more."""


class Reading(NamedTuple):
    text: str
    confidence: float
    """The mean log probability of the characters and of the ink that was skipped."""


def decode(strips: Sequence[Ink], model: TextModel) -> list[Reading]:
    """Short strips are laid end to end, since most of the cost of a small array is in the call."""
    batches = np.cumsum([strip.shape[1] for strip in strips]) // _COLUMNS_AT_ONCE
    bounds = [*np.flatnonzero(np.diff(batches, prepend=-1)), len(strips)]
    return [reading for start, end in pairwise(bounds) for reading in _decode_together(strips[start:end], model)]


def _decode_together(strips: Sequence[Ink], model: TextModel) -> Iterator[Reading]:
    segments, scores = _scored_segments(np.hstack(strips), model)
    runs, labels = _best_path(segments, scores, model.transitions)
    lefts, rights = segments.spans(runs)
    certainty = np.maximum(scores[runs, labels], _UNLIKELY)
    for start, end in pairwise(lefts.searchsorted(np.cumsum([0, *(strip.shape[1] for strip in strips)]))):
        letters = start + np.flatnonzero(labels[start:end] != SPECK)
        spaces = _spaces(lefts[letters], rights[letters], model.bearings[labels[letters]]).tolist()
        text = "".join(
            " " * space + name for space, name in zip([0, *spaces], model.names[labels[letters]].tolist(), strict=False)
        )
        yield Reading(text, float(certainty[start:end].sum()) / len(letters) if text else _UNLIKELY)


def _scored_segments(strip: Ink, model: TextModel) -> tuple[Segments, NDArray[np.float32]]:
    """The runs that are worth trying, and their (n, classes) log probabilities.

    Most letters stand clear of their neighbours. Those are scored first, and other cuts are tried only in the rest.
    """
    segments, edges = find_segments(strip), Edges(strip)
    firsts, lasts = segments.firsts, segments.lasts
    gaps = np.concatenate([[True], segments.lefts[1:] > segments.rights[:-1], [True]])
    islands = np.cumsum(gaps)
    clear = gaps[firsts] & gaps[lasts + 1] & (islands[firsts] == islands[lasts])
    scores = np.empty((len(firsts), len(model.names)), np.float32)
    scores[clear] = model.log_probabilities(edges.describe(*segments.spans(clear)))
    settled = np.cumsum(np.isin(islands, islands[firsts[clear][scores[clear, FRAGMENT] < _WHOLE]]))
    rest = ~clear & (settled[lasts] == np.append(0, settled)[firsts])
    scores[rest] = model.log_probabilities(edges.describe(*segments.spans(rest)))
    return segments._replace(firsts=firsts[clear | rest], lasts=lasts[clear | rest]), scores[clear | rest]


def _best_path(segments: Segments, scores: NDArray[np.float32], transitions: NDArray[np.float32]) -> NDArray[np.intp]:
    """(2, n): the best runs through every piece, and their classes. Between words the state is SPECK."""
    scores = scores.copy()
    single = segments.firsts == segments.lasts
    scores[single, SPECK] = np.maximum(scores[single, SPECK], _UNLIKELY)
    tried = scores >= np.maximum(scores[:, SPECK:].max(axis=1, keepdims=True) - _BEAM, _UNLIKELY)
    tried[:, FRAGMENT] = False
    firsts, lasts = segments.firsts.tolist(), segments.lasts.tolist()
    breaks = [*(segments.lefts[1:] - segments.rights[:-1] > _WORD_GAP).tolist(), True]
    odds = transitions.item
    # For each cut and state: the best total, the step before, and the last step's run and class.
    states: list[dict[int, Any]] = [{} for _ in range(len(segments.lefts) + 1)]
    states[0][SPECK] = (0.0, None, 0, SPECK)
    for run, label, score in zip(*np.argwhere(tried).T.tolist(), scores[tried].tolist(), strict=True):
        ends_word, after = breaks[lasts[run]], states[lasts[run] + 1]
        for previous, step in states[firsts[run]].items():
            state, total = previous, step[0] + score
            if label != SPECK:
                state, total = label, total + odds(previous, label)
            if ends_word and state != SPECK:
                state, total = SPECK, total + odds(state, SPECK)
            if state not in after or total > after[state][0]:
                after[state] = (total, step, run, label)
    path, step = [], states[-1][SPECK]
    while step[1] is not None:
        path.append(step[2:])
        step = step[1]
    return np.array(path[::-1], np.intp).reshape(-1, 2).T


def _spaces(lefts: NDArray[np.intp], rights: NDArray[np.intp], bearings: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether a space lies between each character and the next."""
    strides = np.diff(lefts + rights) / 2
    if len(strides) >= 3:
        cells = strides / median_low(strides.tolist())
        whole = np.maximum(np.round(cells), 1)
        allowed = min(_PITCH_ERROR + _PITCH_ERROR_A_LETTER * len(cells), _MOST_PITCH_ERROR)
        if np.abs(cells * whole.sum() / cells.sum() - whole).mean() < allowed:
            return np.asarray(cells > 1.5)  # A typewriter's letters are evenly spread, however narrow.
    gaps = lefts[1:] - rights[:-1] - bearings[1:, 0] - bearings[:-1, 1]
    # A few gaps say little about how loosely the line is set, so they are pooled with some ordinary ones.
    gaps -= median([*gaps.tolist(), 0, 0])
    wide = gaps[(gaps > _WIDE_GAP) & (gaps < CAPITAL)]
    return np.asarray(gaps > _LEAST_SPACE * median([*wide.tolist(), _WORD_GAP]))
