"""Thinking signatures, which bind a block to everything before it.

A signature carries all that is needed to check it, so it outlives the server that issued it. Earlier thinking is
left out of the prefix digest, since the oldest blocks may be omitted. Instead each signature names the block before
it, and that is what exposes a gap. This catches mistakes; it is not proof against forgery.
"""

import base64
import hashlib
import struct
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrate.testing.errors import InvalidRequestError
from orchestrate.testing.prompt import Part
from orchestrate.testing.schema import Thinking

_FINGERPRINT_SIZE = 12
_FIELDS = struct.Struct(f"{_FINGERPRINT_SIZE}s" * 3)


@dataclass
class Binding:
    """A point in a conversation, as a signature issued there records it."""

    prefix: bytes = b""
    previous_signature: str = ""

    def sign(self, thinking: str) -> str:
        signed = (thinking.encode(), self.prefix, self.previous_signature.encode())
        return _seal(_FIELDS.pack(*map(_fingerprint, signed)))

    def prefix_after(self, parts: Iterable[Part]) -> bytes:
        prefix = self.prefix
        for part in parts:
            if not isinstance(part.item, Thinking):
                prefix = part.extend(prefix)
        return prefix


def verify(parts: Iterable[Part], *, check_prefix: bool) -> Binding:
    """Check every thinking block, and return the point at which the reply begins."""
    binding = Binding()
    for part in parts:
        if isinstance(part.item, Thinking):
            _verify_block(part.item, part.path, binding, check_prefix=check_prefix)
            binding.previous_signature = part.item.signature
        else:
            binding.prefix = part.extend(binding.prefix)
    return binding


def _verify_block(block: Thinking, path: str, binding: Binding, *, check_prefix: bool) -> None:
    fields = _unseal(block.signature)
    if fields is None:
        raise InvalidRequestError(f"{path}: Invalid `signature` in `thinking` block")
    text, prefix, previous = _FIELDS.unpack(fields)
    if text != _fingerprint(block.thinking.encode()):
        raise InvalidRequestError(f"{path}: `thinking` blocks cannot be modified")
    follows_gap = binding.previous_signature and previous != _fingerprint(binding.previous_signature.encode())
    if check_prefix and (follows_gap or prefix != _fingerprint(binding.prefix)):
        raise InvalidRequestError(
            f"{path}: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
        )


def _seal(fields: bytes) -> str:
    return base64.b64encode(fields + _fingerprint(fields)).decode()


def _unseal(signature: str) -> bytes | None:
    try:
        fields = base64.b64decode(signature)[: _FIELDS.size]
    except ValueError:
        return None
    return fields if len(fields) == _FIELDS.size and _seal(fields) == signature else None


def _fingerprint(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_FINGERPRINT_SIZE]
