"""What obstore cannot do, through boto3, which is slow to load."""

import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from obstore.auth.boto3 import Boto3CredentialProvider

_BOTO_FIELDS = {"path": "Key", "size": "Size", "last_modified": "LastModified", "e_tag": "ETag"}


def profile_options() -> dict[str, Any]:
    """obstore's options for the credentials and endpoint of the user's AWS profile."""
    try:
        session = boto3.Session()
        provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
        endpoint = session.client("s3").meta.endpoint_url
    except (BotoCoreError, ValueError) as error:
        raise PermissionError(
            f"no AWS credentials ({error}); set AWS_PROFILE or AWS_ACCESS_KEY_ID, "
            "or AWS_SKIP_SIGNATURE=true for a public bucket"
        ) from None
    return {"credential_provider": provider} | ({} if endpoint.endswith(".amazonaws.com") else {"endpoint": endpoint})


def pages_of_any_keys(bucket: str, prefix: str, after: str) -> Iterator[list[Any]]:
    """The rest of a listing through boto3, which is slower, but does not give up at a key that is not addressable."""
    try:
        config = Config(signature_version=UNSIGNED if os.environ.get("AWS_SKIP_SIGNATURE") else None)
        pages = boto3.Session().client("s3", config=config).get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=prefix, StartAfter=after):
            if entries := page.get("Contents"):
                yield [{ours: each[theirs] for ours, theirs in _BOTO_FIELDS.items()} for each in entries]
    except (BotoCoreError, ClientError) as error:
        raise ConnectionError(str(error)) from None
