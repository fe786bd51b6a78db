// An official client that knows nothing of variants calls a tool in each. Usage: variants.mjs 2025|2026 COMMAND...
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as OlderClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as OlderTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [era, command, ...args] = process.argv.slice(2);
const info = { name: "variants", version: "1.0.0" };
const server = { command, args, env: process.env };
const client = era === "2025" ? new OlderClient(info) : new Client(info, { versionNegotiation: { mode: "auto" } });
await client.connect(era === "2025" ? new OlderTransport(server) : new StdioClientTransport(server));

try {
  const { availableVariants } = client.getServerCapabilities().extensions["io.modelcontextprotocol/server-variants"];
  const seen = [];
  for (const id of [...availableVariants.map((variant) => variant.id), undefined]) {
    const _meta = id && { "io.modelcontextprotocol/server-variant": id };
    const { tools } = await client.listTools({ _meta });
    const { content } = await client.callTool({ name: "search", arguments: { word: "emma" }, _meta });
    seen.push([id ?? null, tools.map((tool) => tool.name), content[0].text]);
  }
  console.log(JSON.stringify(seen));
} finally {
  await client.close();
}
