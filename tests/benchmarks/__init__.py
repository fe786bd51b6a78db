"""Speed and memory of mcp-ext beside its peers: `python -m tests.benchmarks --help`."""
