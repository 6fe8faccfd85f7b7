// Playwright MCP on standard input and output, with a browser that `outgate browser` starts for it.
// Give your MCP host this command, with any flags of `outgate browser`:
// node cdp_playwright_mcp.mjs --allow example.com
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

// With setpriv, the browser ends with this process, even if the host kills it.
const command = ["--pdeathsig", "TERM", "outgate", "browser", ...process.argv.splice(2)];
const outgate = spawn("setpriv", command, { stdio: ["ignore", "pipe", "inherit"] });
outgate.on("exit", (status) => process.exit(status ?? 1));

// In a variable, so that the URL's secret is on no command line.
[process.env.PLAYWRIGHT_MCP_CDP_ENDPOINT] = await once(createInterface(outgate.stdout), "line");
await import(new URL("cli.js", import.meta.resolve("@playwright/mcp/package.json")));
