from . import (
    conditions as conditions,
    export as export,
    index as index,
    pictures as pictures,
    queries as queries,
    vectors as vectors,
)
