"""What may name a class, wherever the name comes from."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import UsageError


def tidy_names(names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Names that look the same become one class, and empty text becomes null."""
    plain = pc.replace_substring(pc.utf8_normalize(names.cast(pa.string()), "NFC"), "\N{NO-BREAK SPACE}", " ")
    return unless_blank(pc.utf8_trim_whitespace(plain))


def unless_blank(names: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.or_(pc.equal(names, ""), pc.utf8_is_space(names)), None, names)


def given_names(values: Iterable[object]) -> pa.ChunkedArray:
    """Labels from a program, each of which is text or None."""
    texts = [value.as_py() if isinstance(value, pa.Scalar) else value for value in values]
    for text in texts:
        if not isinstance(text, str | None):
            raise UsageError(
                f"A label is text, or None to take one back, not the {type(text).__name__} {text!r:.60}. "
                "An image has one class; write a number as text."
            )
    try:
        return tidy_names(pa.chunked_array([pa.array(texts, pa.string())]))
    except UnicodeError as error:
        raise UsageError(f"A label must be valid Unicode: {error}.") from None
