"""Descriptors that run a pretrained network."""

NEURAL: dict[str, str] = {}
