// Keeps the page current: it is fetched again every few seconds, and a run's output is followed.

import { morph } from "./morph.js";

const PAUSE = 2000;
const main = document.querySelector("main");
const toggle = document.querySelector("#live");
const stale = document.querySelector("#stale");
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const isLive = () => toggle.ariaPressed === "true" && !document.hidden;

// Rows must not move under someone who is choosing among them, or copying from them.
const isHeld = () => main.querySelector("tbody :checked") || !getSelection().isCollapsed || document.querySelector("dialog[open]");

export async function refresh(unless = () => false) {
  try {
    const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
    if (response.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    stale.hidden = response.status < 500 || "error" in main.dataset;
    if (!stale.hidden || unless()) return;
    if (response.ok && "error" in main.dataset) return location.reload();
    morph(main, page.querySelector("main"));
    document.title = page.title;
  } catch {
    stale.hidden = false;
  }
}

async function keepFresh() {
  for (let took = 0; ; ) {
    // A page that is costly to make is asked for less often.
    await sleep(Math.min(Math.max(PAUSE, 10 * took), 15 * PAUSE));
    const started = performance.now();
    if (isLive() && !isHeld()) await refresh(isHeld);
    took = stale.hidden ? performance.now() - started : 0;
  }
}

async function follow(output) {
  output.scrollTop = output.scrollHeight;
  for (let source = output.dataset.source; ; ) {
    const page = isLive() && (await fetch(source).then((answer) => answer.ok && answer.json(), () => null));
    if (page?.text) {
      const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
      output.append(page.text);
      if (atEnd) output.scrollTop = output.scrollHeight;
    }
    source = page?.next ?? source;
    // A finished run is still watched, as it may be retried.
    await sleep(page?.text ? 100 : PAUSE);
  }
}

function setLive(live) {
  toggle.ariaPressed = live;
  toggle.textContent = live ? "Live" : "Frozen";
}

toggle.addEventListener("click", () => setLive(toggle.ariaPressed !== "true"));
document.addEventListener("visibilitychange", () => isLive() && refresh(isHeld));
document.querySelectorAll("#output").forEach(follow);
if (!("still" in main.dataset)) keepFresh();
