"""A raw JSON-RPC client. It shares the cores with the server, so it does as little as it can for each request."""
