"""The peer: what an engineer writes in an afternoon with PyTorch, scikit-learn and FAISS.

Needs the `torch` extra, and transformers for DINOv2. It writes `paths.json` and `features.npy` to a folder.
"""

import argparse
import json
import os
import time
from pathlib import Path

import faiss
import numpy as np
import torch
from PIL import Image
from sklearn.decomposition import PCA

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Pictures(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> torch.Tensor:
        image = Image.open(self.paths[number]).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)
        return torch.from_numpy((np.asarray(image, np.float32) / 255 - MEAN) / DEVIATION)


def load_model(name: str) -> torch.nn.Module:
    if name == "mobilenet":
        import timm

        return timm.create_model("mobilenetv4_conv_small.e2400_r224_in1k", pretrained=True, num_classes=0)
    from transformers import AutoModel

    return AutoModel.from_pretrained("facebook/dinov2-small")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", choices=["mobilenet", "dinov2"], default="mobilenet")
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()

    paths = sorted(filter(Path.is_file, arguments.photos.rglob("*.*")))[: arguments.limit]
    if any(path.suffix == ".heic" for path in paths):
        import pi_heif

        pi_heif.register_heif_opener()
    model = load_model(arguments.model).eval().to(memory_format=torch.channels_last)
    start, batches = time.perf_counter(), []
    with torch.inference_mode():
        for batch in torch.utils.data.DataLoader(Pictures(paths), batch_size=16, num_workers=os.cpu_count()):
            output = model(batch.permute(0, 3, 1, 2))
            batches.append(torch.nn.functional.normalize(getattr(output, "pooler_output", output)).numpy())
    seconds, features = time.perf_counter() - start, np.concatenate(batches)

    vectors = np.ascontiguousarray(PCA(min(128, len(paths))).fit_transform(features), np.float32)
    faiss.normalize_L2(vectors)
    faiss.Kmeans(vectors.shape[1], round((len(paths) / 2) ** 0.5), niter=20).train(vectors)
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    arguments.out.mkdir(parents=True, exist_ok=True)
    faiss.write_index(index, str(arguments.out / "index.faiss"))
    np.save(arguments.out / "features.npy", features)
    (arguments.out / "paths.json").write_text(json.dumps(list(map(str, paths))))
    print(json.dumps({"indexed": len(paths), "extraction_seconds": seconds}))


if __name__ == "__main__":
    main()
