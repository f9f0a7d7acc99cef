"""Signed, expiring tokens. Each names a scope: the operator's, or one tenant's."""

import os
from datetime import UTC, datetime, timedelta

import jwt

from tallystream.errors import Error, UsageError
from tallystream.query.model import Scope

VARIABLE = "TALLYSTREAM_SECRET"
MAKE_SECRET = f"export {VARIABLE}=$(openssl rand -hex 32)"
_SHORTEST_SECRET = 32
"""In bytes. RFC 7518 asks for a key as long as the hash."""
_ALGORITHM = "HS256"
_AUDIENCE = "tallystream"


class BadToken(Error):
    """The request has no token that names a scope. The message never quotes one."""


def read_secret() -> bytes | None:
    secret = os.fsencode(os.environ.get(VARIABLE, ""))
    if 0 < len(secret) < _SHORTEST_SECRET:
        raise UsageError(
            f"{VARIABLE} is short enough to be guessed. Give it at least {_SHORTEST_SECRET} "
            f"random characters: {MAKE_SECRET}"
        )
    return secret or None


def issue(secret: bytes, scope: Scope, lifetime: timedelta) -> str:
    who = {"role": "operator"} if scope.is_operator else {"role": "tenant", "tenant": scope.tenant}
    claims = {"aud": _AUDIENCE, "exp": datetime.now(UTC) + lifetime, **who}
    return jwt.encode(claims, secret, _ALGORITHM)


def verify(secret: bytes, token: str) -> Scope:
    try:
        claims = jwt.decode(
            token, secret, [_ALGORITHM], audience=_AUDIENCE, options={"require": ["exp"]}
        )
    except jwt.ExpiredSignatureError:
        raise BadToken("The token has expired. Get a new one.") from None
    except jwt.InvalidSignatureError:
        raise BadToken("The token was not signed with this server's secret.") from None
    except jwt.InvalidTokenError:
        raise BadToken(
            f"This is not a Tallystream token: a JWT signed with {_ALGORITHM}, whose `aud` is "
            f"{_AUDIENCE!r} and which has an `exp`."
        ) from None
    # The role is spelled out, so that a signer that loses its tenant does not make an operator.
    match claims:
        case {"role": "operator"} if "tenant" not in claims:
            return Scope.operator()
        case {"role": "tenant", "tenant": str(tenant)} if tenant:
            return Scope.for_tenant(tenant)
    raise BadToken(
        "The token has no scope. Its `role` must be 'operator', or 'tenant' together with a "
        "`tenant` that is text."
    )
