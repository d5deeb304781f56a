// Sends the forms that change something, asks first where a button says so, and shows the answer.

import { keepFocus, refresh, serverTime } from "./live.js";
import { isSettling, settle, unsettle } from "./settle.js";

const RESENDS = 10;
const frame = document.querySelector(".frame");
const toast = document.querySelector("#toast");
const question = document.querySelector("#question");
let fading;
let busy = false;
// Whoever repeats an order that got no answer means the same one, so it keeps its key.
const unanswered = new Map();
const ADDS_WORK = /\/actions\/(run|again|send)\b/;

function tell({ message, tone }) {
  toast.textContent = message;
  toast.className = message ? `notice ${tone}` : "";
  clearTimeout(fading);
  if (tone !== "running") fading = setTimeout(() => tell({ message: "", tone: "running" }), tone === "good" ? 5000 : 12000);
}

function confirmed(button, text) {
  tell({ message: "" });
  question.querySelector("p").textContent = text;
  question.querySelector(".primary").textContent = button.textContent;
  question.returnValue = "";
  question.showModal();
  settle(question);
  return new Promise((resolve) => {
    question.addEventListener("close", () => resolve(question.returnValue === "yes"), { once: true });
  });
}

// What the dashboard itself did not answer is sent again, which its key makes safe.
async function post(address, body) {
  const headers = { Accept: "application/json", "X-Sched-Page": "1" };
  tell({ message: "Working…", tone: "running" });
  for (let tries = 0; tries <= RESENDS; tries++) {
    const response = await fetch(address, { method: "POST", body, headers }).catch(() => null);
    const answer = await response?.json().catch(() => null);
    if (answer?.message ?? answer?.text) return response.ok ? answer : { ...answer, tone: "bad", isInDoubt: response.status >= 500 };
    if (response?.status >= 400 && response.status < 500) return { message: `A proxy refused it with status ${response.status}.`, tone: "bad" };
    tell({ message: "No answer yet. Trying again…", tone: "running" });
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  return { message: "No answer came. The change may or may not have been made.", tone: "bad", isInDoubt: true };
}

async function send(address, body) {
  const order = `${address} ${body}`;
  const random = crypto.getRandomValues(new BigUint64Array(1))[0].toString(16).padStart(16, "0");
  body.set("once", unanswered.get(order) ?? `${serverTime()}-${random}`);
  const answer = await post(address, body);
  // This order may have undone an earlier pause, cancel or retry, whose old key would then do nothing.
  for (const earlier of unanswered.keys()) if (earlier === order || !ADDS_WORK.test(earlier)) unanswered.delete(earlier);
  if (answer.isInDoubt) unanswered.set(order, body.get("once"));
  return answer;
}

// Returns the answer, or nothing if the reader thinks better of it.
async function order(form, button) {
  const body = new URLSearchParams(new FormData(form));
  let text = button.dataset.confirm;
  if (button.dataset.question) {
    const asked = await post(button.dataset.question, body);
    if (!asked.plan) return asked;
    text = asked.text;
    body.set("plan", asked.plan);
  }
  if (text && !(await confirmed(button, text))) return null;
  return send(button.getAttribute("formaction") ?? form.getAttribute("action"), body);
}

function countChosen(form) {
  const boxes = form.querySelectorAll("tbody input[type=checkbox]").length;
  const chosen = form.querySelectorAll("tbody :checked").length;
  for (const button of form.querySelectorAll("[data-chosen] button")) button.disabled = !chosen;
  for (const label of form.querySelectorAll("[data-chosen] span")) label.textContent = `${chosen} selected`;
  for (const all of form.querySelectorAll("thead input")) {
    all.checked = chosen > 0 && chosen === boxes;
    all.indeterminate = chosen > 0 && chosen < boxes;
  }
}

function clearChosen(form) {
  for (const box of form.querySelectorAll("tbody input:checked")) box.checked = false;
  countChosen(form);
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (busy || !button || isSettling(button)) return;
  busy = true;
  unsettle(frame, "all");
  const answer = await order(form, button);
  if (answer?.location) {
    sessionStorage.setItem("answer", JSON.stringify(answer));
    return location.assign(answer.location);
  }
  if (answer) {
    tell(answer);
    if (answer.tone !== "bad") {
      clearChosen(form);
      keepFocus([button, form]);
    }
    // An update that hangs must not lock the page.
    await Promise.race([refresh(), new Promise((resolve) => setTimeout(() => resolve(), 5000))]);
  }
  busy = false;
  settle(frame, "all");
});

// Someone who keeps clicking has not yet seen what is there now.
frame.addEventListener("pointerdown", () => !busy && frame.dataset.settling === "all" && settle(frame, "all"));

question.addEventListener("submit", (event) => event.submitter.value === "yes" && isSettling(question) && event.preventDefault());

document.addEventListener("change", ({ target }) => {
  if (target.matches("thead input")) {
    for (const box of target.form.querySelectorAll("tbody input")) box.checked = target.checked;
  }
  if (target.type === "checkbox") countChosen(target.form);
}, true);

// Going back restores ticks by their places, where other rows may be by now.
addEventListener("pageshow", () => {
  const answer = JSON.parse(sessionStorage.getItem("answer"));
  sessionStorage.removeItem("answer");
  tell(answer ?? { message: "" });
  [...document.forms].forEach(clearChosen);
  busy = false;
  settle(frame, answer ? "all" : "");
});
