// The official client obtains a token and calls two tools. Usage: client-auth.mjs URL OPTIONS_AS_JSON
import {
  Client,
  ClientCredentialsProvider,
  CrossAppAccessProvider,
  PrivateKeyJwtProvider,
  StreamableHTTPClientTransport,
  discoverAndRequestJwtAuthGrant,
} from "@modelcontextprotocol/client";

const url = new URL(process.argv[2]);
const { signIn, ...given } = JSON.parse(process.argv[3]);
const credentials = { ...given, expectedIssuer: url.origin };

async function assertion({ authorizationServerUrl: audience, resourceUrl: resource, scope }) {
  return (await discoverAndRequestJwtAuthGrant({ ...signIn, audience, resource, scope })).jwtAuthGrant;
}

function authProvider() {
  if (signIn) return new CrossAppAccessProvider({ ...credentials, assertion });
  return credentials.privateKey ? new PrivateKeyJwtProvider(credentials) : new ClientCredentialsProvider(credentials);
}

const client = new Client({ name: "client-auth", version: "1.0.0" }, { versionNegotiation: { mode: "auto" } });
await client.connect(new StreamableHTTPClientTransport(url, { authProvider: authProvider() }));
try {
  const { principal } = (await client.callTool({ name: "whoami" })).structuredContent;
  console.log(JSON.stringify({ principal, paid: (await client.callTool({ name: "pay" })).content[0].text }));
} finally {
  await client.close();
}
