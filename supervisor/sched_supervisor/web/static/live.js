// Keeps the page current: it is fetched again every few seconds, and a run's output is followed.

import { morph } from "./morph.js";
import { CONTROLS, settleWhatMoves } from "./settle.js";

const PAUSE = 2000;
const OVERDUE = 7000;
const GIVEN_UP = 30000;
const SILENCE = "The supervisor does not answer.";
const main = document.querySelector("main");
const toggle = document.querySelector("#live");
const stale = document.querySelector("#stale");
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const isLive = () => toggle.ariaPressed === "true" && !document.hidden;
let latest = 0;
let clockOffset = main.dataset.now - Date.now();
let aimedAt = null;
let clickedAt = null;

// The browser's own clock may be wrong.
export const serverTime = () => Math.round(Date.now() + clockOffset);

// Rows must not move under someone who is choosing among them, copying from them or about to click one.
function hold() {
  if (main.querySelector("[data-row] input:checked")) return "rows are selected";
  if (!getSelection().isCollapsed) return "text is selected";
  if (document.querySelector("dialog[open]")) return "a dialog is open";
  return aimedAt?.isConnected && aimedAt.matches(":hover") ? "you point at a row's control" : "";
}

function showState() {
  const isFrozen = toggle.ariaPressed !== "true";
  const state = isFrozen ? "Frozen" : !stale.hidden || "error" in main.dataset ? "Offline" : hold() ? "Held" : "Live";
  if (toggle.dataset.state !== state) toggle.dataset.state = toggle.textContent = state;
  toggle.hidden = "still" in main.dataset;
  const note = state === "Held" ? `Updates wait while ${hold()}.` : "";
  const label = document.querySelector("#held");
  if (label.textContent !== note) label.textContent = note;
}

function setStale(cause) {
  stale.hidden = !cause || "error" in main.dataset;
  stale.querySelector("span").textContent = cause;
  showState();
}

function redraw(page) {
  const around = [];
  for (let element = document.activeElement; element && main.contains(element); element = element.parentElement) around.push(element);
  settleWhatMoves(() => morph(main, page.querySelector("main")));
  document.title = page.title;
  keepFocus(around);
}

// If what had the focus is gone, what held it gets it, and never another button.
export function keepFocus(around) {
  const nearest = around.find((element) => element.isConnected && !element.disabled);
  if (!nearest || (document.activeElement !== document.body && !document.activeElement.disabled)) return;
  if (nearest.tabIndex < 0) nearest.tabIndex = -1;
  nearest.focus({ preventScroll: true });
}

export async function refresh(unless = () => false) {
  const number = ++latest;
  const overdue = setTimeout(() => number === latest && setStale(SILENCE), OVERDUE);
  try {
    const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(GIVEN_UP) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (number !== latest) return; // It may be from before an action.
    if (response.status === 401 || (response.ok && "error" in main.dataset)) return location.reload();
    clockOffset = page.querySelector("main[data-now]").dataset.now - Date.now();
    const isDown = response.status >= 500;
    if ((!isDown || "error" in main.dataset) && !unless()) redraw(page);
    setStale(isDown ? page.querySelector("#cause").textContent : "");
  } catch {
    if (number === latest) setStale(SILENCE);
  } finally {
    clearTimeout(overdue);
  }
}

async function keepFresh() {
  for (let took = 0; ; ) {
    // A page that is costly to make is asked for less often.
    await sleep(Math.min(Math.max(PAUSE, 10 * took), 15 * PAUSE));
    const started = performance.now();
    if (isLive()) await refresh(hold);
    took = stale.hidden && !("error" in main.dataset) ? performance.now() - started : 0;
  }
}

async function follow(output) {
  output.scrollTop = output.scrollHeight;
  for (let source = output.dataset.source; ; ) {
    const isWanted = isLive() && getSelection().isCollapsed;
    const page = isWanted && (await fetch(source, { signal: AbortSignal.timeout(GIVEN_UP) }).then((answer) => answer.ok && answer.json()).catch(() => null));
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

// A pointer that rests where it has clicked aims at nothing new.
function aim({ type, target, pointerType, clientX: x, clientY: y }) {
  if (type === "click") clickedAt = { x, y };
  else if (clickedAt && Math.hypot(x - clickedAt.x, y - clickedAt.y) > 12) clickedAt = null;
  const control = !clickedAt && pointerType === "mouse" ? target.closest(CONTROLS) : null;
  aimedAt = control?.closest("[data-row], li, tbody") ? control : null;
  showState();
}

toggle.addEventListener("click", () => {
  toggle.ariaPressed = toggle.ariaPressed !== "true";
  if (isLive()) refresh(hold);
});
for (const type of ["click", "pointermove"]) document.addEventListener(type, aim);
for (const type of ["selectionchange", "change", "close"]) document.addEventListener(type, showState, true);
document.addEventListener("visibilitychange", () => isLive() && refresh(hold));
document.querySelectorAll("#output").forEach(follow);
showState();
if (!("still" in main.dataset)) keepFresh();
if ("wrongZone" in document.documentElement.dataset) refresh().then(() => delete document.documentElement.dataset.wrongZone);
