"""`python -m mcp_ext_core`."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # The working directory: clients start servers inside untrusted checkouts.

    from mcp_ext_core.cli import main

    main(prog_name="mcp-ext")
