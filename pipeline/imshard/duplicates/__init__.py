"""Finding copies: choose suspects, align and compare them, group them, and say which one to keep."""
