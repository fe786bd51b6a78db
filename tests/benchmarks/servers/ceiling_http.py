"""`ceiling_http.py PORT`: the SDK's runner behind uvicorn, with no check, limit, stream or cancellation."""

import sys

import uvicorn
import uvloop
from pydantic_core import from_json, to_json
from server import server

from mcp_ext_core import Host
from mcp_ext_core.dispatch.alone import answer_alone
from mcp_ext_core.dispatch.exchange import Exchange
from mcp_ext_core.transports.http.protocol import JoinedWritesProtocol
from mcp_ext_core.transports.http.reply import respond
from mcp_ext_core.transports.process import settle_memory


async def main(port):
    async def app(scope, receive, send):
        call = from_json((await receive())["body"])
        result = await answer_alone(hosted, hosted.state, Exchange(call["id"], None), call["method"], call["params"])
        await respond(send, 200, to_json({"jsonrpc": "2.0", "id": call["id"], "result": result}))

    async with Host(server).running() as hosted:
        settle_memory()
        quiet = {"log_level": "warning", "access_log": False, "server_header": False, "lifespan": "off"}
        await uvicorn.Server(uvicorn.Config(app, port=int(port), http=JoinedWritesProtocol, **quiet)).serve()


uvloop.run(main(*sys.argv[1:]))
