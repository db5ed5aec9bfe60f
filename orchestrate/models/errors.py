"""Turns a service's error bodies into faults that the runtime can act on and messages that a user can."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from orchestrate.models.provider import Fault, ModelError
from orchestrate.text import one_line, well_formed

_SHORTEST_SECRET = 8
_OUT_OF_CREDIT = ("You have reached your specified", "Your credit balance")
# An error inside a stream comes after HTTP 200, so only its type tells what it is.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    "validationException": 400,
    "throttlingException": 429,
    "serviceUnavailableException": 503,
    "server_is_overloaded": 503,
    "rate_limit_exceeded": 429,
    **dict.fromkeys(("context_length_exceeded", "invalid_prompt", "invalid_image", "invalid_encrypted_content"), 400),
    **dict.fromkeys(("bio_policy", "misalignment_policy_violation", "data_residency_mismatch"), 400),
}
_FAULT_OF_STATUS = {
    401: Fault.CREDENTIALS,
    402: Fault.SPEND_LIMIT,
    403: Fault.CREDENTIALS,
    404: Fault.UNKNOWN_MODEL,
    408: Fault.TRANSIENT,
    409: Fault.TRANSIENT,
    413: Fault.PROMPT_TOO_LONG,
    429: Fault.RATE_LIMITED,
    424: Fault.TRANSIENT,
    503: Fault.OVERLOADED,
    529: Fault.OVERLOADED,
}
# Services agree on no code for these, so a 400 is known by its words.
_SIGNS = {
    Fault.PROMPT_TOO_LONG: (
        *("prompt is too long", "input is too long", "exceed_context_size_error", "context_length_exceeded"),
        *("maximum context length", "maximum prompt length", "maximum model length", "exceeds the context"),
        "exceeds the maximum number of tokens",
    ),
    Fault.THINKING_REJECTED: (
        "bound to a different conversation",
        "cannot be modified",
        "signature",
        "encrypted content",
    ),
    Fault.CREDENTIALS: ("api key not valid", "incorrect api key", "valid api key", "api key expired"),
    Fault.UNKNOWN_MODEL: ("model identifier is invalid", "model_not_found", "model not found"),
}
_OVERFLOWS = (
    r"maximum \w+ length is (?P<most>\d+).*?(?:resulted in|requested|contains|has) (?:at least |about )?(?P<used>\d+)",
    r"token count \((?P<used>\d+)\) exceeds the maximum number of tokens allowed \((?P<most>\d+)",
)


@dataclass(frozen=True)
class Advice:
    """What a user of one provider should check."""

    key: str = "ANTHROPIC_API_KEY"
    address: str = "--base-url or ANTHROPIC_BASE_URL"
    model: str = "the model's id, or use sonnet, opus, haiku or fable; and check that the base URL does not end in /v1"

    def on(self, fault: Fault, said: str, model: str) -> str:
        return {
            Fault.CREDENTIALS: f"The API key was rejected ({said}). Check {self.key}.",
            Fault.SPEND_LIMIT: f"The account has reached a spend limit ({said}). Raise the limit or add credit.",
            Fault.UNKNOWN_MODEL: f"The endpoint does not know the model {model!r} ({said}). Check {self.model}.",
            Fault.WRONG_ENDPOINT: f"The endpoint redirects ({said}), and no key follows that. Check {self.address}.",
        }.get(fault, f"The model service answered {said}")


def classify(
    status: int | None,
    body: object,
    model: str,
    headers: Mapping[str, str] | None = None,
    advice: Advice | None = None,
    secret: str | None = None,
) -> ModelError:
    """The message will be stored, so `secret` is taken out of it."""
    fields = _fields(body)
    kind, code = str(fields.get("type")), fields.get("code")
    message = well_formed(str(fields.get("message") or fields.get("Message") or fields.get("detail") or "no details"))
    if secret and len(secret) >= _SHORTEST_SECRET:
        message = message.replace(secret, "[the key]")
    status = status or _STATUS_OF_TYPE.get(kind) or _STATUS_OF_TYPE.get(str(code))
    status = status or (code if isinstance(code, int) and 400 <= code < 600 else 500)
    fault = _fault(status, message, f"{kind} {code} {fields.get('details')}")
    said = f"HTTP {status}: {one_line(message, 300)}{_sizes(message)}"
    text = (advice or Advice()).on(fault, said, model)
    return ModelError(fault, text, status=status, retry_after=_retry_after(headers or {}), said=message)


def _fields(body: object) -> dict[str, object]:
    if isinstance(body, list) and body:  # Google's.
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return {"message": error}
    # OpenRouter's own message says only that the service behind it failed.
    cause = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    return error | {"message": f"{error.get('message')}: {cause}"} if cause else error


def _fault(status: int, message: str, codes: str) -> Fault:
    if "spend_limit_reached" in codes or "insufficient_quota" in codes or message.startswith(_OUT_OF_CREDIT):
        return Fault.SPEND_LIMIT
    words = f"{message} {codes}".lower()
    if status == 400 and (fault := next((f for f, signs in _SIGNS.items() if any(s in words for s in signs)), None)):
        return fault
    if 300 <= status < 400:
        return Fault.WRONG_ENDPOINT
    return _FAULT_OF_STATUS.get(status, Fault.TRANSIENT if status >= 500 and status != 501 else Fault.INVALID)


def _sizes(message: str) -> str:
    """In Anthropic's wording, from which compaction learns the real window."""
    match = next(filter(None, (re.search(pattern, message[:1000]) for pattern in _OVERFLOWS)), None)
    return f" ({match['used']} tokens > {match['most']} maximum)" if match else ""


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
