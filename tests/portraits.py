"""Drawn eyes and faces. A person's number fixes who it is, and a capture's number how the picture was taken."""

import cv2
import numpy as np
from PIL import Image


def draw_eye(person, *, pupil=0.4, turn=0.0, lid=0.8, radius=70, centre=(160, 120), size=(320, 240), texture=14):
    """`pupil` and `lid`, the upper lid's height above the centre, are in iris radii. `turn` is in degrees.

    The pupil lies 0.06 radii to the right of the centre, and holds a reflection.
    """
    y, x = np.indices(size[::-1])
    z = (x - centre[0] + 1j * (y - centre[1])) / radius
    inner, outer = np.abs(z - 0.06) - pupil, 1 - np.abs(z)
    depth, angle = inner / np.maximum(inner + outer, 1e-6), np.angle(z - 0.06) - np.radians(turn)
    crypts = cv2.resize(np.random.default_rng(person).normal(size=(10, 110)), (720, 60), interpolation=cv2.INTER_CUBIC)
    tones = (
        105 + texture * crypts[(depth.clip(0, 0.99) * 60).astype(int), np.rint(np.degrees(angle) * 2).astype(int) % 720]
    )
    tones = np.select([np.abs(z - 0.15) < 0.06, inner < 0, outer < 0], [255, 20, 205], tones)
    tones[z.imag < -lid + 0.15 * z.real**2] = 170
    return cv2.GaussianBlur(tones, (0, 0), radius / 100).clip(0, 255).astype(np.uint8)


def eye(person, capture):
    random = np.random.default_rng([person, capture])
    pose = {"pupil": random.uniform(0.3, 0.5), "turn": random.uniform(-8, 8), "radius": random.uniform(60, 85)}
    return _exposed(draw_eye(person, centre=random.uniform(-15, 15, 2) + np.array([160, 120]), **pose), random)


def face(person, capture):
    """A smooth pattern for each person, under a wandering lamp, with a patch that every face shares changing."""

    def pattern(*seed):
        return cv2.resize(np.random.default_rng(seed).normal(size=(7, 6)), (48, 56), interpolation=cv2.INTER_CUBIC)

    random = np.random.default_rng([person, capture])
    tones = 120 + 20 * pattern(0) + 18 * pattern(1, person) + random.uniform(-10, 10) * pattern(2)
    return _exposed(tones * (1 + random.uniform(-0.3, 0.3) * np.linspace(-1, 1, 48)), random)


def save_people(folder, draw, people, captures):
    """One folder a person."""
    for person in people:
        (folder / f"p{person}").mkdir(parents=True, exist_ok=True)
        for capture in captures:
            draw(person, capture).save(folder / f"p{person}" / f"{capture}.png", compress_level=1)
    return folder


def _exposed(tones, random):
    noisy = tones * random.uniform(0.75, 1.1) + random.normal(0, 2, tones.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
