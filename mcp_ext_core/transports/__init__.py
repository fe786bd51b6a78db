"""stdio and Streamable HTTP. Both hand their messages to the SDK's dispatcher and runner."""
