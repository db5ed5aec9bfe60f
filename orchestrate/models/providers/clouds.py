"""Claude on Bedrock, Vertex and Foundry. The SDK's clients know each one's addresses, credentials and streams."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anthropic
import httpx2
import msgspec
from anthropic.lib.bedrock import AsyncAnthropicBedrock
from anthropic.lib.vertex import AsyncAnthropicVertex

from orchestrate.errors import NoServiceError
from orchestrate.models.claude import version_of
from orchestrate.models.errors import Advice
from orchestrate.models.messages import Request
from orchestrate.models.provider import Fault, ModelError
from orchestrate.models.providers.anthropic_api import CACHE, AnthropicProvider, encode_body, starting_client
from orchestrate.models.providers.connection import Setup, StreamingProvider


def connect(setup: Setup) -> StreamingProvider:
    with starting_client():
        return {"bedrock": _bedrock, "vertex": _vertex, "foundry": _foundry}[setup.kind](setup)


def _bedrock(setup: Setup) -> StreamingProvider:
    """With neither a Bedrock key nor access keys in the environment, boto3 goes through its own sources."""
    from botocore.exceptions import BotoCoreError

    key = setup.key("AWS_BEARER_TOKEN_BEDROCK")
    signing = {
        "aws_access_key": setup.variable("AWS_ACCESS_KEY_ID"),
        "aws_secret_key": setup.variable("AWS_SECRET_ACCESS_KEY"),
        "aws_session_token": setup.variable("AWS_SESSION_TOKEN"),
    }
    if not signing["aws_access_key"]:
        signing = {"aws_profile": setup.variable("AWS_PROFILE")}
    region = setup.variable("AWS_REGION") or setup.variable("AWS_DEFAULT_REGION")
    try:
        client = AsyncAnthropicBedrock(
            aws_region=region or (setup.named and "us-east-1"),  # A named endpoint has its address, and signs nothing.
            base_url=setup.address("ANTHROPIC_BEDROCK_BASE_URL"),
            middleware=[_pass_on],
            **({"api_key": key} if key else signing),
            **setup.client_options(anthropic, key),
        )
    except (ValueError, BotoCoreError) as error:
        raise NoServiceError(f"Bedrock is not set up ({error}). Check AWS_REGION and AWS_PROFILE.") from error
    advice = Advice(
        "AWS_BEARER_TOKEN_BEDROCK or your AWS credentials, and that they may invoke the model",
        "AWS_REGION and ANTHROPIC_BEDROCK_BASE_URL",
        "that your account has it in this region, or give the id of an inference profile",
    )
    return _Bedrock(client, setup, advice, key or signing.get("aws_session_token"))


async def _pass_on(request: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """With any middleware, the SDK turns Bedrock's binary frames into the events that the other providers send."""
    return await call_next(request)


def _vertex(setup: Setup) -> StreamingProvider:
    region, project = setup.variable("CLOUD_ML_REGION"), setup.variable("ANTHROPIC_VERTEX_PROJECT_ID")
    if not (region and project):
        raise NoServiceError(
            "Vertex needs a project and a region. Type:\n"
            "  export ANTHROPIC_VERTEX_PROJECT_ID=your-project CLOUD_ML_REGION=global"
        )
    token = setup.key("") if setup.named else None
    client = AsyncAnthropicVertex(
        region=region,
        project_id=project,
        access_token=token,
        base_url=setup.address("ANTHROPIC_VERTEX_BASE_URL"),
        **setup.client_options(anthropic, token),
    )
    advice = Advice(
        "GOOGLE_APPLICATION_CREDENTIALS, or type: gcloud auth application-default login",
        "CLOUD_ML_REGION and ANTHROPIC_VERTEX_BASE_URL",
        "its id, and that your project has enabled it in this region",
    )
    return _Vertex(client, setup, advice, token)


def _foundry(setup: Setup) -> StreamingProvider:
    key, address = setup.key("ANTHROPIC_FOUNDRY_API_KEY"), setup.address("ANTHROPIC_FOUNDRY_BASE_URL")
    resource = setup.variable("ANTHROPIC_FOUNDRY_RESOURCE")
    if not (key and (address or resource)):
        raise NoServiceError(
            "Foundry needs a resource and a key. Type:\n"
            "  export ANTHROPIC_FOUNDRY_RESOURCE=your-resource ANTHROPIC_FOUNDRY_API_KEY=your-key"
        )
    place = {"base_url": address} if address else {"resource": resource}
    client = anthropic.AsyncAnthropicFoundry(api_key=key, **place, **setup.client_options(anthropic, key))
    advice = Advice(
        "ANTHROPIC_FOUNDRY_API_KEY",
        "ANTHROPIC_FOUNDRY_RESOURCE or ANTHROPIC_FOUNDRY_BASE_URL",
        "that your resource has a deployment of that name",
    )
    return _Cloud(client, setup, advice, key)


class _Cloud(AnthropicProvider):
    """None of them lists its models, and all count tokens for nothing."""

    async def _look_up(self, model: str) -> bool:
        body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
        return b"okens" in (await self._send("post", "/v1/messages/count_tokens", body=body)).content

    def _is_clearly_unknown(self, model: str, error: ModelError) -> bool:
        return False  # Counting is not offered for every model in every region.


class _Routed(_Cloud):
    """The SDK moves the model into the path, so it needs the body as a dict."""

    async def _post(self, request: Request) -> httpx2.Response:
        body = msgspec.json.decode(encode_body(request))
        del body["cache_control"]  # A breakpoint on a block is taken by all their models, and this one is not.
        if body["messages"][-1]["role"] == "user":
            body["messages"][-1]["content"][-1]["cache_control"] = CACHE
        return await self._send("post", "/v1/messages", body=body, **self._delivery(request))


class _Bedrock(_Routed):
    async def _send(self, method: str, path: str, **arguments: Any) -> httpx2.Response:
        """Models before 4.7 refuse the SDK's API version. A profile's ARN may stand for one of them."""
        if (version_of(arguments["body"]["model"]) or (0, 0)) < (4, 7):
            arguments["body"]["anthropic_version"] = "bedrock-2023-05-31"
        return await super()._send(method, path, **arguments)

    def _credential_errors(self) -> tuple[type[Exception], ...]:
        from botocore.exceptions import BotoCoreError, ClientError

        return (anthropic.AnthropicError, BotoCoreError, ClientError, RuntimeError)

    @contextmanager
    def _translating_errors(self, model: str) -> Iterator[None]:
        from botocore.eventstream import ParserError

        try:
            with super()._translating_errors(model):
                yield
        except (ParserError, ValueError) as error:
            raise ModelError(Fault.TRANSIENT, f"The reply held a frame that makes no sense ({error}).") from error


class _Vertex(_Routed):
    def _credential_errors(self) -> tuple[type[Exception], ...]:
        from google.auth.exceptions import GoogleAuthError

        return (anthropic.AnthropicError, GoogleAuthError, RuntimeError)
