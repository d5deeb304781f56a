// Keyboard shortcuts, and the two buttons that they share with the mouse.

const help = document.querySelector("#help");
let previous;

function step(by) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const here = rows.indexOf(document.activeElement.closest("[data-row]"));
  rows[here < 0 ? 0 : here + by]?.querySelector("a")?.focus();
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

const shortcuts = {
  j: () => step(1),
  k: () => step(-1),
  x: () => document.activeElement.closest("[data-row]")?.querySelector("input[type=checkbox]")?.click(),
  "/": () => document.querySelector("main input[type=search]")?.select(),
  "?": () => help.showModal(),
};

document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const link = previous === "g" && document.querySelector(`nav [data-go="${CSS.escape(event.key)}"]`);
  const act = link ? () => link.click() : shortcuts[event.key];
  previous = event.key;
  if (act) {
    event.preventDefault();
    act();
  }
});

document.querySelector("#theme").addEventListener("click", switchTheme);
document.querySelector("#keys").addEventListener("click", shortcuts["?"]);
