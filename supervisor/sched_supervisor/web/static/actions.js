// Sends the forms that change something, asks first where a button says so, and shows the answer.

import { refresh } from "./live.js";

const toast = document.querySelector("#toast");
const question = document.querySelector("#question");
let fading;
let busy = false;

function tell(message, tone, lasts) {
  toast.textContent = message;
  toast.className = `notice ${tone}`;
  clearTimeout(fading);
  if (lasts) fading = setTimeout(() => toast.replaceChildren(), lasts);
}

function confirmed(button) {
  question.querySelector("p").textContent = button.dataset.confirm;
  question.querySelector(".primary").textContent = button.textContent;
  question.returnValue = "";
  question.showModal();
  return new Promise((resolve) => {
    question.addEventListener("close", () => resolve(question.returnValue === "yes"), { once: true });
  });
}

async function send(address, form) {
  tell("Working…", "running");
  const body = new URLSearchParams(new FormData(form));
  const headers = { Accept: "application/json", "X-Sched-Page": "1" };
  const response = await fetch(address, { method: "POST", body, headers });
  const answer = await response.json().catch(() => ({ message: response.statusText }));
  if (!response.ok) return tell(answer.message, "bad", 12000);
  if (answer.location) return location.assign(answer.location);
  tell(answer.message, "good", 5000);
  for (const box of form.querySelectorAll("input:checked")) box.checked = false;
  countChosen(form);
  await refresh();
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

document.addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.method !== "post") return;
  event.preventDefault();
  const address = button.getAttribute("formaction") ?? form.getAttribute("action");
  if (busy || (button.dataset.confirm && !(await confirmed(button)))) return;
  busy = true;
  await send(address, form).catch(() => tell("No answer came. The change may or may not have been made.", "bad", 12000));
  busy = false;
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("thead input")) {
    for (const box of target.form.querySelectorAll("tbody input")) box.checked = target.checked;
  }
  if (target.type === "checkbox") countChosen(target.form);
});

// Going back restores ticked boxes without a change event.
addEventListener("pageshow", () => [...document.forms].forEach(countChosen));
