// An MCP server on standard input and output. Give your MCP client this command:
// outgate run --allow example.com -- node with_playwright_mcp.mjs
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const proxy = new URL(process.env.HTTPS_PROXY);
const launchOptions = {
  executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  headless: true,
  proxy: { server: proxy.origin, username: proxy.username, password: proxy.password, bypass: "<-loopback>" },
  args: [
    `--ignore-certificate-errors-spki-list=${process.env.OUTGATE_CA_SPKI}`,
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp", // the headless shell's name for it
    "--disable-quic",
    "--autofill-server-url=http://127.0.0.1:1/", // no look-up at Google for each form
  ],
};

// A file, so that the login is on no command line. Only this user can open the folder.
const folder = mkdtempSync(join(tmpdir(), "playwright-mcp-"));
process.on("exit", () => rmSync(folder, { recursive: true }));
const config = join(folder, "config.json");
writeFileSync(config, JSON.stringify({ browser: { browserName: "chromium", isolated: true, launchOptions } }));

process.argv.push("--config", config);
await import(new URL("cli.js", import.meta.resolve("@playwright/mcp/package.json")));
