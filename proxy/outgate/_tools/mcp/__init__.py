"""`outgate mcp`: the browser kit as an MCP server, over the confined Chromium of `outgate browser`."""
