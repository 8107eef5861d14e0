"""What is stored of a comparison: whether two pictures are copies, and what each lacks beside the other."""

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


class Verdict(NamedTuple):
    """Whether two pictures are copies and, if so, the flaws of each beside the other."""

    copy: bool | None
    first_flaws: Flaw = Flaw.NONE
    second_flaws: Flaw = Flaw.NONE


UNREADABLE = Verdict(None)
