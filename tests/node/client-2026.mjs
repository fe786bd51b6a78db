// The official client of the era without a handshake. Usage: client-2026.mjs URL | COMMAND...
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { openTransport, visit } from "./visit.mjs";

const client = new Client({ name: "client-2026", version: "1.0.0" }, { versionNegotiation: { mode: "auto" } });
await client.connect(openTransport(StreamableHTTPClientTransport, StdioClientTransport));
await visit(client, client.getNegotiatedProtocolVersion());
