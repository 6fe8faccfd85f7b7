// CDP_URL=ws://... node cdp_puppeteer.mjs https://example.com/, with the URL from `outgate browser`.
import puppeteer from "puppeteer-core";

const browser = await puppeteer.connect({ browserWSEndpoint: process.env.CDP_URL });
const page = await browser.newPage();
await page.goto(process.argv[2]);
console.log(await page.evaluate(() => document.body.innerText));
await page.close();
await browser.disconnect(); // close() would end the browser, and `outgate browser` with it
