// outgate run --allow example.com -- node with_puppeteer.mjs https://example.com/
import puppeteer from "puppeteer-core";

const proxy = new URL(process.env.HTTPS_PROXY);
const browser = await puppeteer.launch({
  executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  pipe: true, // no debugging port for a page or another user to find
  args: [
    `--proxy-server=${proxy.origin}`,
    "--proxy-bypass-list=<-loopback>",
    `--ignore-certificate-errors-spki-list=${process.env.OUTGATE_CA_SPKI}`,
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp", // the headless shell's name for it
    "--disable-quic",
    "--autofill-server-url=http://127.0.0.1:1/", // no look-up at Google for each form
  ],
});
try {
  // A context keeps the first login that worked, so each task needs its own.
  const context = await browser.createBrowserContext();
  const page = await context.newPage();
  await page.authenticate({ username: proxy.username, password: proxy.password }); // on every new page
  await page.goto(process.argv[2]);
  console.log(await page.evaluate(() => document.body.innerText));
} finally {
  await browser.close();
}
