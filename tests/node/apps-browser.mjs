// Shows the example view in Chromium, ticks a step, and prints what it saw.
// Usage: apps-browser.mjs CHROMIUM URL auto|legacy SCREENSHOT
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { chromium } from "playwright-core";

const [executablePath, url, mode, path] = process.argv.slice(2);
// The frame gets the policy of a view that declares no origins.
const PAGE = `<!doctype html>
<body style="margin: 0; padding: 28px; background: linear-gradient(135deg, #e3f4ef, #e7ebfa)">
<iframe sandbox="allow-scripts" csp="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
  style="display: block; width: 100%; border: 0; border-radius: 16px; box-shadow: 0 8px 24px #1b223018"></iframe>`;

const entryPoints = [fileURLToPath(new URL("apps-page.mjs", import.meta.url))];
const [bundle] = (await build({ entryPoints, bundle: true, write: false })).outputFiles;
const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
args.push("--disable-sync", "--no-first-run", "--force-device-scale-factor=2");
const browser = await chromium.launch({ executablePath, args });
try {
  const page = await browser.newPage({ viewport: { width: 520, height: 480 }, deviceScaleFactor: 2 });
  page.setDefaultTimeout(90_000);
  page.on("pageerror", (error) => console.error(error));
  await page.goto(new URL("/health", url).href); // Any page of the server's origin, so that no CORS is needed.
  await page.setContent(PAGE);
  await page.addScriptTag({ content: bundle.text });
  const seen = await page.evaluate((mode) => window.showTool("show_checklist", mode), mode);

  const view = page.frameLocator("iframe");
  const step = view.getByLabel("Write the release notes");
  await step.waitFor();
  seen.before = await view.getByRole("status").textContent();
  await step.click();
  await view.getByRole("checkbox", { name: "Write the release notes", checked: true }).waitFor();
  await view.getByRole("status").filter({ hasNotText: seen.before }).waitFor();
  seen.after = await view.getByRole("status").textContent();
  await page.locator("body").screenshot({ path, animations: "disabled" });
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
}
