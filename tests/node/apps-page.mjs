// The page of a client that shows views: the official bridge, and a sandboxed frame. apps-browser.mjs bundles it.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import * as apps from "@modelcontextprotocol/ext-apps/app-bridge";

window.showTool = async (name, mode) => {
  const info = { name: "apps-page", version: "1.0.0" };
  const extensions = { "io.modelcontextprotocol/ui": { mimeTypes: [apps.RESOURCE_MIME_TYPE] } };
  const client = new Client(info, { capabilities: { extensions }, versionNegotiation: { mode } });
  await client.connect(new StreamableHTTPClientTransport(new URL("/mcp", location)));
  const { tools } = await client.listTools();
  const uri = apps.getToolUiResourceUri(tools.find((tool) => tool.name === name));
  const [view] = (await client.readResource({ uri })).contents;

  const frame = document.querySelector("iframe");
  const bridge = new apps.AppBridge(client, info, { serverTools: {} }, { hostContext: { theme: "light" } });
  const initialized = new Promise((resolve) => bridge.addEventListener("initialized", resolve));
  bridge.addEventListener("sizechange", ({ height }) => (frame.height = height));
  await bridge.connect(new apps.PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = view.text;
  await initialized;
  await bridge.sendToolInput({ arguments: {} });
  await bridge.sendToolResult(await client.callTool({ name, arguments: {} }));
  return {
    version: client.getNegotiatedProtocolVersion(),
    appOnly: tools.filter(apps.isToolVisibilityAppOnly).map((tool) => tool.name),
  };
};
