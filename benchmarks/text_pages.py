"""Pages with known text, and the character error rate of a reading."""

import textwrap
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PROSE = (
    "The harbour office opens at 7:30 on weekdays, and closes when the last ferry has been tied up for the night. "
    "Visitors who bring a vehicle must show ticket No. 48-2916 (or a valid season pass) before joining the queue. "
    "In January the crossing takes about 55 minutes; in July, with calm water, it may take just 40. "
    "Freight is charged by weight: $12.75 for each box under 20 kg, plus 6% tax. Questions? Write to "
    "Mrs. Elizabeth Vaughan, Keeper of Records, 103 Upper Quay Road, who will usually answer within five days. "
    "Dogs, bicycles & folding chairs travel free, but fireworks, petrol and live poultry are strictly forbidden! "
    'Passengers often ask why the old lighthouse is called "Gull\'s Rest", and nobody working here is quite sure. '
    "PLEASE KEEP THIS NOTICE DRY AND RETURN IT TO THE DESK BY 28/09/2031."
)


def draw_page(font: Path, size: int, file: Path) -> str:
    """Save a clean page of prose in the font, `size` pixels to the em, and return its text."""
    lines = textwrap.wrap(PROSE, 64)
    face = ImageFont.truetype(font, size)
    page = Image.new("L", (int(max(map(face.getlength, lines))) + 4 * size, int(size * (1.4 * len(lines) + 4))), 255)
    for number, line in enumerate(lines):
        ImageDraw.Draw(page).text((2 * size, int(size * (2 + 1.4 * number))), line, 0, face)
    page.save(file)
    return "\n".join(lines)


def receipt_text(file: Path) -> str:
    """The text of an SROIE file in reading order: by rows, and from the left within a row."""
    fields = [line.split(",", 8) for line in file.read_text().splitlines() if line]
    entries = sorted(((int(f[1]) + int(f[5])) / 2, int(f[5]) - int(f[1]), int(f[0]), f[8]) for f in fields)
    rows: list[list[tuple[float, int, int, str]]] = []
    for entry in entries:
        if not rows or entry[0] - rows[-1][-1][0] > entry[1] / 2:
            rows.append([])
        rows[-1].append(entry)
    return "\n".join(" ".join(entry[3] for entry in sorted(row, key=lambda entry: entry[2])) for row in rows)


def error_rate(truths: list[str], readings: list[str], *, strict: bool) -> float:
    """Edits for each true character. Unless `strict`, case and spaces are ignored."""
    truths, readings = (
        [" ".join(text.split()) if strict else "".join(text.upper().split()) for text in texts]
        for texts in (truths, readings)
    )
    return sum(map(_edits, truths, readings)) / sum(map(len, truths))


def _edits(truth: str, reading: str) -> int:
    letters, steps = np.array(list(reading), "U1"), np.arange(len(reading) + 1)
    row = steps
    for number, letter in enumerate(truth, 1):
        row = np.append(number, np.minimum(row[1:] + 1, row[:-1] + (letters != letter)))
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])
