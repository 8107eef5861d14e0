"""Make room for many mapped files, each of which Python keeps open."""

import resource


def allow_open_files(count: int) -> None:
    """Raise this process's limit, as far as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
