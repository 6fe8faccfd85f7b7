// CDP_URL=ws://... node cdp_playwright.mjs https://example.com/, with the URL from `outgate browser`.
import { chromium } from "playwright-core";

const browser = await chromium.connectOverCDP(process.env.CDP_URL);
const page = await browser.contexts()[0].newPage(); // the context that --storage-state signs in
await page.goto(process.argv[2]);
console.log(await page.innerText("body"));
await page.close();
await browser.close(); // only disconnects
