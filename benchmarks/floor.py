"""The least that `fast` could cost: imshard's decoder and network in a process a core, with nothing kept."""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from imshard.features import create_descriptor
from imshard.images.decode import Picture


def describe(paths: list[Path]) -> tuple[float, float]:
    """Seconds spent decoding, and in the network."""
    cv2.setNumThreads(1)
    network, decoding, running = create_descriptor("mobilenet"), 0.0, 0.0
    network.describe(network.blank()[None])
    for first in range(0, len(paths), network.batch):
        start = time.perf_counter()
        views = np.stack([network.prepare(Picture(path.read_bytes())) for path in paths[first : first + network.batch]])
        decoded = time.perf_counter()
        network.describe(views)
        decoding, running = decoding + decoded - start, running + time.perf_counter() - decoded
    return decoding, running


def main() -> None:
    paths, cores = sorted(filter(Path.is_file, Path(sys.argv[1]).rglob("*"))), os.cpu_count() or 1
    with ProcessPoolExecutor(cores) as pool:
        decoding, running = np.mean(list(pool.map(describe, [paths[each::cores] for each in range(cores)])), axis=0)
    print(json.dumps({"indexed": len(paths), "stages": {"decode": decoding, "network": running}}))


if __name__ == "__main__":
    main()
