"""Finding images in sources, reading their bytes, and decoding them."""
