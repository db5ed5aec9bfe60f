"""An MCP server and its authorisation server, both the official package's. Its argument is a listening socket.

It approves everyone, and a refresh token works once. A test can GET /test/expire, /test/forget and /test/decline.
"""

import secrets
import socket
import sys
import time

import anyio
import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import JSONResponse

listener = socket.socket(fileno=int(sys.argv[1]))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"


class Provider:
    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.declines = [], False

    async def get_client(self, client_id):
        if client_id.startswith("port-"):  # Registered beforehand.
            address = f"http://localhost:{client_id[5:]}/callback"
            facts = {"redirect_uris": [address], "token_endpoint_auth_method": "none", "scope": "read write"}
            return OAuthClientInformationFull(client_id=client_id, **facts)
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        if self.declines:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code, facts = secrets.token_hex(), params.model_dump() | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **facts
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        await anyio.sleep(0.5)  # So that other processes come to want a refresh meanwhile.
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = (f"s3cret-{secrets.token_hex()}" for _ in range(2))
        facts = {"client_id": client.client_id, "scopes": scopes, "resource": f"{origin}/mcp"}
        self.access[access] = AccessToken(token=access, **facts)
        self.refresh[refresh] = RefreshToken(token=refresh, **facts)
        self.issued.append(scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


provider = Provider()
settings = AuthSettings(
    issuer_url=origin,
    resource_server_url=f"{origin}/mcp",
    validate_token_resource=True,
    client_registration_options=ClientRegistrationOptions(enabled=True),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("tracker", auth_server_provider=provider, auth=settings, log_level="CRITICAL")


@server.tool()
def count() -> str:
    return "3 open issues"


@server.custom_route("/test/{action}", methods=["GET"])
async def control(request):
    action = request.path_params["action"]
    if action in ("expire", "forget"):
        provider.access.clear()
    if action == "forget":
        provider.refresh.clear()
    provider.declines = action == "decline"
    return JSONResponse({"issued": provider.issued, "live": len(provider.access)})


uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical", ws="none")).run([listener])
