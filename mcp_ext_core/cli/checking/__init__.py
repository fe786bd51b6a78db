"""`mcp-ext check`. `run` judges metadata here, and has `probe` try the code in a process of its own."""
