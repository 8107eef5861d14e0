"""A third party's descriptor, installed by entry point, that misbehaves on pictures of certain flat colours."""

import os
import signal
import time
from importlib import import_module

import numpy as np

from imshard.features import Descriptor, View

CRASH, HANG, BUG = (255, 0, 0), (0, 255, 0), (0, 0, 255)


class Troublesome(Descriptor):
    delay: float = 0
    power: float = 1

    @property
    def view(self):
        return View(6)

    def describe(self, pixels):
        for picture in pixels:
            if (picture == CRASH).all():
                os.kill(os.getpid(), signal.SIGSEGV)
            if (picture == HANG).all():
                time.sleep(3600)
            if (picture == BUG).all():
                raise ZeroDivisionError("a bug in the descriptor")
            time.sleep(self.delay)
        return (pixels.reshape(len(pixels), -1).astype(np.float32) / 255) ** self.power


def compare_but_crash_on_2(beat, positions, members, pairs, limits):
    def crashing(in_hand, *, reading=False):
        beat(in_hand, reading=reading)
        if not reading and members["path"][pairs[in_hand.start][0]].as_py().rpartition("/")[2].startswith("2."):
            os.kill(os.getpid(), signal.SIGSEGV)

    return import_module("imshard.duplicates.file_comparison").compare_pairs(
        crashing, positions, members, pairs, limits
    )
