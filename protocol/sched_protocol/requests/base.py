"""All requests have this base class, and share these bounds."""

from typing import Annotated, ClassVar, Generic, TypeVar

from msgspec import Meta, Struct

from sched_protocol.limits import SEARCH_CHARACTERS, VALUE_BYTES

Answer = TypeVar("Answer")

CHUNK = 500
"""Listings and bulk changes go this many rows at a time, so that they never make a slot late."""

LONG_POLL_SECONDS = 20.0
"""How long the supervisor is asked to hold one request, in a longer wait."""

PackedCall = Annotated[bytes, Meta(max_length=VALUE_BYTES)]
Wait = Annotated[float, Meta(ge=0, le=60)]
Limit = Annotated[int, Meta(ge=1, le=CHUNK)]
SearchText = Annotated[str, Meta(min_length=1, max_length=SEARCH_CHARACTERS)]


class Request(Struct, Generic[Answer], tag=True, array_like=True, frozen=True):
    once: ClassVar[bool] = False
    """Whether its answer is stored with its effect, so that a resend does not repeat the effect."""
    admin: ClassVar[bool] = False
