"""What some servers demand of a request and others refuse. Nothing lists it, so it is learnt from their errors."""

import re
from enum import Enum

from orchestrate.models.provider import Fault, ModelError

_UNWANTED = "unsupported|not supported|not permitted|not allowed|unknown|unrecognized|extra_forbidden"


class Quirk(Enum):
    """Each value finds the error that shows it."""

    NO_MAX_TOKENS = r"max_tokens.*not supported|unsupported.*max_tokens"
    NO_STREAM_OPTIONS = r"stream_options"
    NO_CACHE_CONTROL = r"cache_control"
    NO_USER_AFTER_TOOL = r"role \W?user\W? after role \W?tool|roles must alternate"
    NEEDS_REASONING = r"missing \W?reasoning.content|reasoning.content.*(is missing|must be passed back)"
    NO_REASONING = rf"reasoning(?!.effort).*({_UNWANTED})|({_UNWANTED}).*reasoning(?!.effort)"
    NO_SUMMARY = r"reasoning.summar|parameter: \W?reasoning(?!.effort)"
    NO_ENCRYPTED_REASONING = r"encrypted.content.*not supported|\binclude\b.*not supported"
    NO_IMAGES = r"\bimage|multimodal|\bvision"


def quirks_shown_by(error: ModelError, model: str) -> list[Quirk]:
    if error.status not in (400, 422, 500) or error.fault is Fault.PROMPT_TOO_LONG:
        return []
    said = error.said.replace(model, "")[:2000].lower()
    return [quirk for quirk in Quirk if re.search(quirk.value, said)]
