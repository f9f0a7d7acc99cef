"""Signed, expiring tokens. Each reads as the operator or one tenant, or writes to one stream."""

import math
import os
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import jwt

from tallystream.errors import Error, UsageError
from tallystream.query.model import Scope

VARIABLE = "TALLYSTREAM_SECRET"
MAKE_SECRET = f"export {VARIABLE}=$(openssl rand -hex 32)"
_SHORTEST_SECRET = 32
"""In bytes. RFC 7518 asks for a key as long as the hash."""
_ALGORITHM = "HS256"
_AUDIENCE = "tallystream"
_CLOCK_SKEW = 60
"""The seconds by which a signer's clock may be ahead. A token still ends at its `exp`."""
_MILLISECONDS = 10**12
"""A time from here on is not in seconds: it would be over 30,000 years away."""


class BadToken(Error):
    """The request has no token that names a scope. The message never quotes one."""


class WrongToken(Error):
    """The token is valid, but not for this request."""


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
    return _signed(secret, who, lifetime)


def issue_writer(secret: bytes, stream: str, lifetime: timedelta) -> str:
    return _signed(secret, {"role": "writer", "stream": stream}, lifetime)


def _signed(secret: bytes, who: Mapping[str, object], lifetime: timedelta) -> str:
    claims = {"aud": _AUDIENCE, "exp": datetime.now(UTC) + lifetime, **who}
    return jwt.encode(claims, secret, _ALGORITHM)


def verify(secret: bytes, token: str) -> Scope:
    claims = _valid_claims(secret, token)
    # The role is spelled out, so that a signer that loses its tenant does not make an operator.
    match claims:
        case {"role": "writer"}:
            raise WrongToken("This is a write token, which can read nothing.")
        case {"role": "operator", "tenant": _}:
            raise BadToken("The token's `role` is 'operator', but it has a `tenant`. Give one.")
        case {"role": "operator"}:
            return Scope.operator()
        case {"role": "tenant", "tenant": str(tenant)} if tenant:
            return Scope.for_tenant(tenant)
        case {"role": "tenant"} if claims.get("tenant") in (None, ""):
            raise BadToken("The token's `role` is 'tenant', but its `tenant` is missing or empty.")
        case {"role": "tenant"}:
            raise BadToken('The token\'s `tenant` is not text. Give a number as text too: "7".')
    raise BadToken("The token has no scope. Its `role` must be 'operator' or 'tenant'.")


def writable_stream(secret: bytes, token: str) -> str:
    match _valid_claims(secret, token):
        case {"role": "writer", "tenant": _}:
            raise BadToken("A write token cannot be limited to a `tenant`. Leave that out.")
        case {"role": "writer", "stream": str(stream)}:
            return stream
    raise WrongToken("This token cannot write. Get one from `tallystream token --write STREAM`.")


def _valid_claims(secret: bytes, token: str) -> dict[str, Any]:
    """Checks the signature, the audience and the times. Other claims may hold anything."""
    try:
        claims: dict[str, Any] = jwt.decode(
            token,
            secret,
            [_ALGORITHM],
            audience=_AUDIENCE,
            options={
                "verify_exp": False,
                "verify_iat": False,
                "verify_nbf": False,
                "verify_sub": False,
                "verify_jti": False,
            },
        )
    except jwt.InvalidSignatureError:
        raise BadToken("The token was not signed with this server's secret.") from None
    except jwt.InvalidAlgorithmError:
        raise BadToken(f"The token's algorithm is not {_ALGORITHM}. Sign it with that.") from None
    except (jwt.InvalidAudienceError, jwt.MissingRequiredClaimError):
        raise BadToken(f"The token's `aud` is missing, or is not {_AUDIENCE!r}.") from None
    except jwt.InvalidTokenError:
        raise BadToken(
            "This is not a token that can be read as a JWT. Check that all of it was copied."
        ) from None
    if claims.get("exp") is None:
        raise BadToken("The token has no `exp`. Every token must expire.")
    now = time.time()
    if _seconds(claims, "exp") <= now:
        raise BadToken("The token has expired. Get a new one.")
    for name in ("iat", "nbf"):
        if claims.get(name) is not None and (ahead := _seconds(claims, name) - now) > _CLOCK_SKEW:
            raise BadToken(
                f"The token is not valid yet: its `{name}` is {ahead:,.0f} seconds ahead of this "
                f"server's clock, and {_CLOCK_SKEW} are allowed. Check both clocks."
            )
    return claims


def _seconds(claims: dict[str, Any], name: str) -> float:
    try:
        seconds = float(claims[name])
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not math.isfinite(seconds):
        raise BadToken(f"The token's `{name}` is not a number. Give seconds since 1970.")
    if seconds >= _MILLISECONDS:
        raise BadToken(f"The token's `{name}` is too large. Give seconds, not milliseconds.")
    return seconds
