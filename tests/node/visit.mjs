// What the clients of both eras do with a server. Its URL or command comes from the command line.
import { z } from "zod";

export function openTransport(HttpTransport, StdioTransport) {
  const [command, ...args] = process.argv.slice(2);
  if (command.startsWith("http://")) return new HttpTransport(new URL(command));
  // By default the server would inherit only a few variables, and PYTHONPATH is not among them.
  return new StdioTransport({ command, args, env: process.env });
}

// Prints what the client saw, as JSON, and closes it.
export async function visit(client, protocolVersion) {
  try {
    const greet = { method: "com.example/hello/greet", params: { name: "Ada" } };
    const seen = {
      protocolVersion,
      capabilities: client.getServerCapabilities(),
      greeting: await client.request(greet, z.looseObject({})),
      // Listing first makes the client check the result against the tool's output schema.
      tools: (await client.listTools()).tools.map((tool) => tool.name),
      sum: await client.callTool({ name: "add", arguments: { a: 2, b: 3 } }),
    };
    console.log(JSON.stringify(seen));
  } finally {
    await client.close();
  }
}
