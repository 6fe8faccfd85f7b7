// outgate run --allow example.com -- node with_playwright.mjs https://example.com/
import { chromium } from "playwright-core";

const proxy = new URL(process.env.HTTPS_PROXY);
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  // Playwright drops a login inside `server`.
  proxy: { server: proxy.origin, username: proxy.username, password: proxy.password, bypass: "<-loopback>" },
  args: [
    `--ignore-certificate-errors-spki-list=${process.env.OUTGATE_CA_SPKI}`,
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp", // the headless shell's name for it
    "--disable-quic",
    "--autofill-server-url=http://127.0.0.1:1/", // no look-up at Google for each form
  ],
});
try {
  const page = await browser.newPage();
  await page.goto(process.argv[2]);
  console.log(await page.innerText("body"));
} finally {
  await browser.close();
}
