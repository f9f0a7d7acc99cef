"""Amazon MSK's IAM login, which is OAUTHBEARER with tokens that AWS's own signer makes."""

import os
import re
import time
from collections.abc import Mapping
from typing import Any

import structlog

from tallystream.errors import Unavailable, UsageError

MECHANISM = "AWS_MSK_IAM"
"""As Java's clients name it."""
_KEYS = ("sasl.mechanism", "sasl.mechanisms")
_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_RETRY_SECONDS = 10


def with_iam_login(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that name another mechanism stay as they are."""
    if not any(str(settings.get(key)).upper() == MECHANISM for key in _KEYS):
        return dict(settings)
    named = _REGION.search(str(settings.get("bootstrap.servers")))
    if not (region := named[1] if named else os.environ.get("AWS_REGION")):
        raise UsageError(
            f"{MECHANISM} needs a region, and no broker's name has one. Set AWS_REGION."
        )
    others = {key: value for key, value in settings.items() if key not in _KEYS}
    login = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": _Tokens(region)}
    return {"security.protocol": "SASL_SSL", **others, **login}


class _Tokens:
    """The client calls it on a thread of its own, at its start and before a token expires."""

    def __init__(self, region: str) -> None:
        self._region = region
        self._token, _ = self._sign()

    def __call__(self, _: str) -> tuple[str, float]:
        try:
            self._token, expires = self._sign()
        except Unavailable as error:
            # The client cannot take an exception, so it gets the last token and asks again soon.
            structlog.get_logger().warning("cannot renew the Kafka token", why=str(error))
            expires = time.time() + _RETRY_SECONDS
        return self._token, expires

    def _sign(self) -> tuple[str, float]:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise UsageError(f"{MECHANISM} needs AWS's signer. Install tallystream[msk].") from None
        try:
            token, milliseconds = MSKAuthTokenProvider.generate_auth_token(self._region)
        except Exception as error:
            # Its text may quote a credential process's output.
            raise Unavailable(
                f"Cannot get AWS credentials for Kafka ({type(error).__name__}). Give them as "
                "for the AWS command line: by a role, a profile or the environment."
            ) from None
        return token, milliseconds / 1000
