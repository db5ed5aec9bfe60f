"""Turns the service's error bodies into faults that the runtime can act on and messages that a user can."""

import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from orchestrate.models.provider import Fault, ModelError
from orchestrate.text import one_line, well_formed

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
    529: Fault.OVERLOADED,
}
_ADVICE = {
    Fault.CREDENTIALS: "The API key was rejected ({said}). Check ANTHROPIC_API_KEY.",
    Fault.SPEND_LIMIT: "The account has reached a spend limit ({said}). Raise the limit or add credit.",
    Fault.UNKNOWN_MODEL: (
        "The endpoint does not know the model {model!r} ({said}). "
        "Check the model's id, or use sonnet, opus, haiku or fable; and check that the base URL does not end in /v1."
    ),
}


def classify(status: int | None, body: object, model: str, headers: Mapping[str, str] | None = None) -> ModelError:
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error or "no details"}
    kind, message = str(fields.get("type")), well_formed(str(fields.get("message")))
    status = status or _STATUS_OF_TYPE.get(kind, 500)
    fault = _fault(status, kind, message, str(fields.get("details")))
    if fault.is_retryable and (headers or {}).get("x-should-retry") == "false":
        fault = Fault.INVALID
    said = f"HTTP {status}: {one_line(message, 300)}"
    advice = _ADVICE.get(fault, "The model service answered {said}").format(said=said, model=model)
    return ModelError(fault, advice, status=status, retry_after=_retry_after(headers or {}))


def _fault(status: int, kind: str, message: str, details: str) -> Fault:
    if "spend_limit_reached" in details or message.startswith(
        ("You have reached your specified", "Your credit balance")
    ):
        return Fault.SPEND_LIMIT
    if status == 400 and ("prompt is too long" in message or kind == "exceed_context_size_error"):
        return Fault.PROMPT_TOO_LONG
    signs_of_bad_thinking = ("bound to a different conversation", "cannot be modified", "signature")
    if status == 400 and any(sign in message for sign in signs_of_bad_thinking):
        return Fault.THINKING_REJECTED
    return _FAULT_OF_STATUS.get(status, Fault.TRANSIENT if status >= 500 and status != 501 else Fault.INVALID)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
