"""Logins to remote servers.

The `mcp` package runs the flow, keeps tokens under the server's exact address, and lets one process at a time refresh
them.
"""

from contextlib import suppress
from pathlib import Path

import httpx2
import trio
from mcp.client.oauth import (
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from orchestrate.network.transport import ProxyingTransport
from orchestrate.text import one_line
from orchestrate.tools.mcp.connection import NeedsLoginError
from orchestrate.tools.mcp.server import Endpoint, McpError, OAuth


async def saved_login(endpoint: Endpoint, folder: Path) -> UserAuth | None:
    """It never opens a browser: a request that needs a new login fails."""
    with suppress(McpError):  # The server may need no login. If it does, `log_in` will say what is wrong.
        return None if endpoint.has_credentials else await _stored(endpoint, folder)
    return None


async def log_in(endpoint: Endpoint, folder: Path) -> None:
    """Shows an address, opens it in a browser, and waits for the user. Raises McpError."""
    if endpoint.has_credentials:
        raise McpError("has credentials in its `headers` or its `url`. Remove them to use a login.")
    await _stored(endpoint, folder)  # Before the user goes to any trouble.
    try:
        issuer = (await _auth(endpoint, folder).discover()).authorization_server.issuer
        await authorize_in_browser(_auth(endpoint, folder, issuer))
    except PreRegistrationRequiredError as error:
        raise McpError(
            f"takes only clients that are registered with {one_line(error.issuer, 200)}. Add one to its entry, as "
            '"oauth": {"clientId": "ID", "callbackPort": 8080}, or give it a token in `headers`.'
        ) from error
    except OAuthError as error:
        raise McpError(f"did not log you in: {_cause(error)}") from error


async def log_out(endpoint: Endpoint, folder: Path) -> bool | None:
    """Returns whether the server has revoked the tokens too, or None if there were none. Raises McpError."""
    try:
        login = await _stored(endpoint, folder)
        return await login.delete_tokens() if login else None
    except OAuthError as error:
        raise explained(error) from error


def explained(error: OAuthError) -> McpError:
    if not isinstance(error, AuthorizationRequiredError):
        return McpError(f"has a login that cannot be used now: {_cause(error)}")
    if error.reason == "insufficient_scope":
        wanted = one_line(" ".join(error.challenge.scopes), 200) if error.challenge else ""
        return McpError(f"needs more scopes ({wanted}). List all of them in its `oauth.scopes`, and log in again.")
    return NeedsLoginError("no longer accepts your login.")


async def _stored(endpoint: Endpoint, folder: Path) -> UserAuth | None:
    try:
        tokens = await _auth(endpoint, folder).get_tokens() if await trio.Path(folder).exists() else None
    except OAuthError as error:
        raise McpError(f"has its login in {folder}, which cannot be read. Delete that, and log in again.") from error
    return _auth(endpoint, folder, tokens.authorization_server.issuer) if tokens else None


def _cause(error: OAuthError) -> str:
    return one_line(str(error), 300).rstrip(".") + "."


def _auth(endpoint: Endpoint, folder: Path, issuer: str | None = None) -> UserAuth:
    wishes = endpoint.oauth or OAuth()
    try:
        settings = ServerSettings(
            client=RegisteredClient(issuer=issuer, client_id=wishes.client_id) if issuer and wishes.client_id else None,
            scopes=wishes.scopes or None,
            # A client that was registered for Claude Code has this address.
            redirect_uri=f"http://localhost:{wishes.callback_port}/callback" if wishes.callback_port else None,
            allow_fixed_redirect_uri=bool(wishes.callback_port),
        )
        store = FileOAuthStore(folder, encryption_key=None)  # A key would have to lie beside it.
        app = OAuthApp(
            "orchestrate",
            store=store,
            server_settings={endpoint.url: settings},
            http_client_factory=lambda: httpx2.AsyncClient(transport=ProxyingTransport()),
        )
        return app.auth(endpoint.url, user_id="local")
    except ValueError as error:  # Its message may hold the address, and that a token.
        raise McpError("has a `url` or an `oauth` that is not valid. Correct its entry.") from error
