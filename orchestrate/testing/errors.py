"""Errors as the service reports them."""

from orchestrate.testing.request import Json
from orchestrate.testing.script import Failure

NOT_MODELLED = "not modelled by the scripted server"

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class ApiError(Exception):
    """Ends a request with an HTTP error."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class InvalidRequestError(ApiError):
    """The client sent something that the service refuses."""

    def __init__(self, message: str) -> None:
        super().__init__(Failure(400, message))


def error_body(failure: Failure, request_id: str) -> Json:
    general_type = "api_error" if failure.status >= 500 else "invalid_request_error"
    error: Json = {
        "type": failure.type or _TYPES.get(failure.status, general_type),
        "message": failure.message or f"Scripted failure with status {failure.status}",
    }
    if failure.code:
        error["details"] = {"error_code": failure.code}
    return {"type": "error", "error": error, "request_id": request_id}
