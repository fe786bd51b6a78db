"""The extensions that come with mcp-ext. They are ordinary plugins, found through entry points."""
