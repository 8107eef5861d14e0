"""Evaluate a user's SQL condition over a table, in a database that can reach nothing else."""

import duckdb
import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.snapshot.columns import Images

MAX_LENGTH = 100_000
_SEAL = """
    SET temp_directory = '';
    SET enable_progress_bar = false;
    SET python_enable_replacements = false;
    SET autoinstall_known_extensions = false;
    SET autoload_known_extensions = false;
    SET enable_external_access = false;
    SET lock_configuration = true;
"""


def places_where(images: Images, condition: str) -> NDArray[np.int64]:
    """The `place` of each row for which the condition is true."""
    if len(condition) > MAX_LENGTH:
        raise UsageError(f"The condition has {len(condition):,} characters; the limit is {MAX_LENGTH:,}.")
    text = condition.lower().replace('""', '"')
    table = images.table(name for name in images.names if name.lower() in text or "columns" in text)
    with duckdb.connect() as database:
        database.execute(_SEAL)
        try:
            # Parsed as one expression, so it cannot carry a second statement.
            chosen = database.from_arrow(table).filter(duckdb.SQLExpression(condition)).project("place")
            return np.asarray(chosen.fetchnumpy()["place"], np.int64)
        except (duckdb.Error, TypeError) as error:
            columns = ", ".join(images.names)
            raise UsageError(
                f"Cannot use the condition {condition!r}: {str(error).splitlines()[0]}\n"
                f"Put text in single quotes. The columns are {columns}."
            ) from None
