"""Opens a tunnel through a SOCKS5 proxy, for traffic that is not our own HTTP."""

from urllib.parse import SplitResult, unquote_to_bytes

import trio
from socksio import SOCKSError, socks5

_ADDRESS_BYTES = {1: 4, 4: 16}


async def open_tunnel(stream: trio.abc.Stream, proxy: SplitResult, host: str, port: int) -> None:
    """Over a stream that is connected to the proxy, which looks the name up. Raises `ConnectionError`."""
    connection = socks5.SOCKS5Connection()
    method = socks5.SOCKS5AuthMethod.USERNAME_PASSWORD if proxy.username else socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED
    try:
        connection.send(socks5.SOCKS5AuthMethodsRequest([method]))
        await stream.send_all(connection.data_to_send())
        if connection.receive_data(await _receive(stream, 2)) != socks5.SOCKS5AuthReply(method):
            raise ConnectionError("it wants another kind of login")
        if proxy.username:
            login = map(unquote_to_bytes, (proxy.username, proxy.password or ""))
            connection.send(socks5.SOCKS5UsernamePasswordRequest(*login))
            await stream.send_all(connection.data_to_send())
            if connection.receive_data(await _receive(stream, 2)) != socks5.SOCKS5UsernamePasswordReply(success=True):
                raise ConnectionError("it does not take the name and password")
        connection.send(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, (host, port)))
        await stream.send_all(connection.data_to_send())
        # Only the reply is read: a server that speaks first may have sent more behind it.
        head = await _receive(stream, 5)
        rest = await _receive(stream, _ADDRESS_BYTES.get(head[3], head[4] + 1) + 1)
        code = socks5.SOCKS5Reply.loads(head + rest).reply_code
    except SOCKSError as error:
        raise ConnectionError("it does not speak SOCKS5") from error
    if code != socks5.SOCKS5ReplyCode.SUCCEEDED:
        raise ConnectionError(code.name.lower().replace("_", " "))


async def _receive(stream: trio.abc.Stream, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := await stream.receive_some(count - len(data))):
            raise ConnectionError("it closed the connection")
        data += more
    return data
