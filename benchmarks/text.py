"""The recognition tree, styles, the ensemble on glyphs, and `imshard read` beside Tesseract, all on one thread.

python -m benchmarks.text --glyphs typed-glyphs/ --receipts receipts/ --fonts fonts/

`fonts/` holds text fonts that are not installed. Models that are not yet in the cache are built before any timing.
"""

import argparse
import csv
import os
import string
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from benchmarks.measure import imshard, print_table, run, timed
from benchmarks.text_pages import draw_page, error_rate, receipt_text
from imshard.learn.glyph_tree import GlyphTree
from imshard.recognition.text.fonts import shipped_faces
from imshard.recognition.text.styles import StyledTree, Styles

THREADS = ("OMP_THREAD_LIMIT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
ONE_THREAD = os.environ | dict.fromkeys(THREADS, "1")
TRAINING, FEW, JITTERS = np.s_[:160], np.s_[:5], 20
TEST = np.s_[-80:]


def glyph_files(folder: Path, part: slice) -> list[Path]:
    return [file for each in sorted(folder.iterdir()) for file in sorted(each.iterdir())[part]]


def load(folder: Path, part: slice) -> tuple[NDArray, NDArray]:
    files = glyph_files(folder, part)
    return np.array([cv2.imread(str(file), 0) for file in files]), np.array([file.parent.name for file in files])


def bits(glyphs: NDArray) -> NDArray:
    return (glyphs < 128).reshape(len(glyphs), -1).astype(np.float32)


def tree(folder: Path) -> None:
    (training, labels), (test, truth) = load(folder, TRAINING), load(folder, TEST)
    rows, singles = [], bits(test)[::5, None]
    for model in (KNeighborsClassifier(1, algorithm="brute"), GlyphTree(), GlyphTree(split="first")):
        accuracy = model.fit(bits(training), labels).score(bits(test), truth)
        seconds, _ = timed(lambda model=model: [model.predict(single) for single in singles])
        rows.append({"classifier": repr(model), "accuracy": accuracy, "ms a glyph": 1e3 * seconds / len(singles)})
    print_table(rows)


def jittered(glyphs: NDArray) -> NDArray:
    random, middle = np.random.default_rng(0), np.array(glyphs.shape[1:]) / 2

    def jitter(glyph: NDArray) -> NDArray:
        linear = np.eye(2) + random.normal(0, [[0.15, 0.15], [0.04, 0.06]])
        affine = np.column_stack([linear, middle - linear @ middle + random.normal(0, 0.7, 2)])
        return cv2.warpAffine(glyph, affine, glyph.shape, borderValue=255)

    return np.array([jitter(glyph) for glyph in glyphs for _ in range(JITTERS)])


def styles(folder: Path) -> None:
    """Styles also fit each glyph to a square, so the baselines are given with that step too."""
    (few, labels), (test, truth) = load(folder, FEW), load(folder, TEST)
    known = Styles.default()
    blind = Styles.learn(shipped_faces(), characters=string.ascii_lowercase + "#$%&?@+<=*")
    rows = []
    views = {"pixels": bits, "fitted pixels": lambda glyphs: known.canonical(glyphs)[:, 0].reshape(len(glyphs), -1)}
    for name, view in views.items():
        for more, glyphs, names in (("", few, labels), (", affine jitter", jittered(few), labels.repeat(JITTERS))):
            rows.append((name + more, GlyphTree().fit(view(glyphs), names).score(view(test), truth)))
    for name, each in (("styles", known), ("styles learned without digits or capitals", blind)):
        rows.append((name, float(np.mean(StyledTree(each).teach(few, labels).predict(test) == truth))))
    print_table([{"tree from five samples": name, "accuracy": accuracy} for name, accuracy in rows])


def ensemble(folder: Path, scratch: Path) -> None:
    """The test glyphs are never in the store."""
    listing, store = scratch / "glyphs.csv", scratch / "store"
    with listing.open("w", newline="") as file:
        rows = [(each.absolute(), each.parent.name) for each in glyph_files(folder, TRAINING)]
        csv.writer(file).writerows([("path", "label"), *rows])
    imshard("index", listing, "--store", store, "--profile", "glyphs", "--no-prefect")
    trained = imshard("train", "--store", store, "--no-prefect")
    answers = imshard("predict", *glyph_files(folder, TEST), "--store", store).records()
    accuracy = float(np.mean([each["label"] == Path(each["path"]).parent.name for each in answers]))
    print_table([{"classifier": "imshard train", "accuracy": accuracy, "seconds to train": trained.seconds}])


def pages(name: str, truths: dict[Path, str], scratch: Path, *, strict: bool) -> None:
    """Each reader takes all the pages in one process, and then only the first."""
    rows, files = [], list(truths)
    imshard("read", files[0])
    for reader, read in (("imshard read", ours), ("tesseract --psm 6", partial(tesseract, scratch))):
        seconds, texts = timed(partial(read, files), repeats=2)
        rows.append(
            {
                name: reader,
                "character errors": error_rate(list(truths.values()), texts, strict=strict),
                f"seconds for {len(files)} pages": seconds,
                "seconds for one": timed(partial(read, files[:1]), repeats=2)[0],
            }
        )
    print_table(rows)


def ours(files: list[Path]) -> list[str]:
    lines = imshard("read", *files, env=ONE_THREAD).records()
    return ["\n".join(line["text"] for line in lines if line["path"] == os.path.abspath(file)) for file in files]


def tesseract(scratch: Path, files: list[Path]) -> list[str]:
    (scratch / "pages.txt").write_text("".join(f"{file}\n" for file in files))
    return run("tesseract", scratch / "pages.txt", "-", "--psm", 6, env=ONE_THREAD).output.split("\f")[: len(files)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--glyphs", "--receipts", "--fonts"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        scratch = Path(folder)
        if options.receipts:
            truths = {file: receipt_text(file.with_suffix(".csv")) for file in sorted(options.receipts.glob("*.jpg"))}
            pages("receipts, ignoring case and spaces", truths, scratch, strict=False)
        if options.fonts:
            fonts = sorted(options.fonts.glob("*.[ot]tf"))
            drawn = {scratch / f"{font.stem}-{size}.png": (font, size) for font in fonts for size in (36, 18)}
            pages("clean pages", {file: draw_page(*each, file) for file, each in drawn.items()}, scratch, strict=True)
        if options.glyphs:
            tree(options.glyphs)
            styles(options.glyphs)
            ensemble(options.glyphs, scratch)


if __name__ == "__main__":
    main()
