"""What a picture can lack beside a copy of itself. The image to keep is the one with the least grave flaws."""

from enum import IntFlag
from typing import NamedTuple


class Flaw(IntFlag):
    """A graver flaw is a higher bit, so sets of flaws compare as numbers. They are stored, so the values must stay."""

    NONE = 0
    SAVED_AGAIN = 1
    BORDERED = 2
    ENLARGED = 4
    CLIPPED = 8
    SMALLER = 16
    STAMPED = 32
    GREY = 64
    CROPPED = 128
    MUCH_SMALLER = 256


WORDS = {
    Flaw.MUCH_SMALLER: ("most detail", "much less detail"),
    Flaw.CROPPED: ("whole picture", "cropped"),
    Flaw.GREY: ("in colour", "grey"),
    Flaw.STAMPED: ("no watermark", "watermark or caption"),
    Flaw.SMALLER: ("most detail", "less detail"),
    Flaw.CLIPPED: ("all tones", "lost highlights or shadows"),
    Flaw.ENLARGED: ("not enlarged", "enlarged"),
    Flaw.BORDERED: ("no border", "added border"),
    Flaw.SAVED_AGAIN: ("saved first", "saved from another"),
}
"""For being free of each flaw and for having it, the gravest first."""


class Verdict(NamedTuple):
    """Whether two pictures are copies and, if so, the flaws of each beside the other."""

    copy: bool | None
    first_flaws: Flaw = Flaw.NONE
    second_flaws: Flaw = Flaw.NONE


UNREADABLE = Verdict(None)
