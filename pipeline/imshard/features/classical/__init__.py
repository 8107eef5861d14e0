"""Colour, texture and shape descriptors, which download nothing."""

CLASSICAL: dict[str, str] = {
    "pixels": f"{__name__}.pixels:Pixels",
}
