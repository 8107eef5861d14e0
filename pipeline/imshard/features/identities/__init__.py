"""Descriptors that tell one eye or one face from another."""

IDENTITIES: dict[str, str] = {
    "iris_phase": f"{__name__}.iris_phase:PhaseCode",
    "iris_dct": f"{__name__}.iris_dct:DctCode",
    "iris_gabor": f"{__name__}.iris_gabor:IrisGaborBank",
    "face": f"{__name__}.face:FaceTones",
    "face_edges": f"{__name__}.face:FaceEdges",
}
