"""Run every benchmark, or the named ones, and write their tables into docs/performance.md.

That page says what DATA holds and which peers to install.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil

PAGE = Path(__file__).parent.parent / "docs/performance.md"
BENCHMARKS = {
    "main-job": "main_job speed {}/20k --prefect",
    "large-photographs": "main_job speed {}/large",
    "wallpapers": "main_job speed {}/wallpapers",
    "formats": "main_job formats {}/untuned",
    "balanced": "main_job speed {}/50k --profiles balanced --recipe-sample 5000",
    "best": "main_job speed {}/1k --profiles best --model dinov2",
    "quality": "main_job quality {}/caltech101 --profiles fast balanced best",
    "nights": "nightly nights {}/20k {}/30k {}/50k --added {}/1k --keep {}/store-100k",
    "scan": "nightly scan",
    "kills": "kills {}/caltech101",
    "s3": "from_s3 {}/20k",
    "kernels": "descriptors kernels {}/caltech101",
    "classic": "descriptors classic {}/20k",
    "shapes": "descriptors shapes {}/mpeg7-shapes",
    "textures": "descriptors textures {}/kth-tips",
    "vector-search": "vector_search {}/vectors500k.npy {}/vectors500k.queries.npy",
    "duplicates": "duplicates --edits {}/edits --plain {}/caltech101 {}/20k --repeats 1",
    "feedback": "feedback {}/caltech101",
    "pixels": "learning pixels {}/fashion-mnist/train-images-idx3-ubyte.gz",
    "embeddings": "learning embeddings {}/vectors500k.npy",
    "soft": "learning soft {}/vectors500k.npy",
    "learning-workers": "learning_cluster workers {}/vectors500k.npy",
    "learning-large": "learning_cluster large {}/vectors500k.npy",
    "fashion": "classification fashion {}/fashion-mnist --no-prefect",
    "mnist": "classification mnist {}/mnist --no-prefect",
    "few-labels": "classification caltech {}/caltech101 --no-prefect",
    "training-large": "classification large --no-prefect",
    "identities": "identities --eyes {}/eyes --faces {}/faces-orl",
    "text": "text --glyphs {}/typed-glyphs --receipts {}/receipts --fonts {}/fonts",
    "views": "views {}/store-100k {}/20k",
    "workers": "cluster {}/20k",
    "scale": "scale {}/20k",
    "huge-listing": "huge_listing",
    "sweep": "sweep {}",
}


def write_section(name: str, text: str) -> None:
    """Replace what stands between the page's `<!-- name -->` and the next `<!-- end -->`."""
    section = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, found = section.subn(lambda match: f"{match[1]}\n{text.strip()}\n\n{match[2]}", PAGE.read_text())
    if not found:
        raise SystemExit(f"{PAGE} has no section for {name}.")
    PAGE.write_text(page)


def hardware() -> str:
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = next(iter(re.findall(r"model name\s*: (.*)", described)), platform.processor())
    vectors = " with AVX-512 VNNI" if "avx512_vnni" in described else ""
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"Measured on {os.cpu_count()} cores ({model}{vectors}), {memory:.0f} GiB, Python {platform.python_version()}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(BENCHMARKS))
    arguments = parser.parse_args()
    write_section("hardware", hardware())
    failed = []
    for name in arguments.names or BENCHMARKS:
        module, *words = (word.format(arguments.data) for word in BENCHMARKS[name].split())
        start = time.monotonic()
        done = subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *words], stdout=subprocess.PIPE, text=True)
        print(f"{name}, {time.monotonic() - start:.0f} s\n\n{done.stdout}", flush=True)
        if done.returncode:
            failed.append(name)
        else:
            write_section(name, done.stdout)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
