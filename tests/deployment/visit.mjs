// An official client uses every part of the deployment, and prints what it saw. Arguments: 2025|2026 URL TOKEN
// It is fed to Node's stdin in tests/node, where the packages are.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as OlderClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as OlderTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [era, url, token] = process.argv.slice(2);
const isOlder = era === "2025";
const extensions = { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } };
const options = { capabilities: { elicitation: { form: {} }, extensions }, versionNegotiation: { mode: "auto" } };
const client = new (isOlder ? OlderClient : Client)({ name: "visit", version: "1.0.0" }, options);
client.setRequestHandler(isOlder ? ElicitRequestSchema : "elicitation/create", () => ({
  action: "accept",
  content: { approved: true, name: "Ada" },
}));
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const transport = new (isOlder ? OlderTransport : StreamableHTTPClientTransport)(new URL(url), { requestInit });
await client.connect(transport);

const call = (variant, name, args) =>
  client.callTool({ name, arguments: args, _meta: { "io.modelcontextprotocol/server-variant": variant } });

try {
  const shown = (await client.listTools()).tools.find((tool) => tool.name === "show_sales");
  const seen = {
    version: transport.protocolVersion,
    view: (await client.readResource({ uri: shown._meta.ui.resourceUri })).contents[0].text,
    sales: (await call("reports", "show_sales", {})).structuredContent,
    report: (await call("finance", "build_report", { month: "2026-01" })).structuredContent,
    published: (await call("finance", "publish_report", { month: "2026-01" })).content[0].text,
    sum: (await call("utilities", "get-sum", { a: 1, b: 2 })).content[0].text,
    asked: (await call("utilities", "trigger-elicitation-request", {})).content[1].text,
  };
  console.log(JSON.stringify(seen));
} finally {
  await client.close();
}
