// The official client of the era with a handshake. Usage: client-2025.mjs URL | COMMAND...
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { openTransport, visit } from "./visit.mjs";

const transport = openTransport(StreamableHTTPClientTransport, StdioClientTransport);

// This client tells the negotiated version only to its transport.
let negotiated;
const setProtocolVersion = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (version) => {
  negotiated = version;
  setProtocolVersion?.(version);
};

const client = new Client({ name: "client-2025", version: "1.0.0" });
await client.connect(transport);
await visit(client, negotiated);
