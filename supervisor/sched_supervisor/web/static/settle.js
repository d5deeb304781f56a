// A control that has only just appeared, moved or changed takes no clicks, as they were aimed at something else.

const SETTLING = 600;
export const CONTROLS = "button[formaction], input[type=checkbox]";
const timers = new WeakMap();

export const isSettling = (element) => element.closest("[data-settling]") !== null;

// The mark covers all that the element holds. It stays until `settle` has been called and its time is up.
export function unsettle(element, kind = "") {
  clearTimeout(timers.get(element));
  element.dataset.settling = kind;
}

export function settle(element, kind = "") {
  unsettle(element, kind);
  timers.set(element, setTimeout(() => delete element.dataset.settling, SETTLING));
}

export function settleWhatMoves(redraw) {
  const places = () => new Map([...document.querySelectorAll(CONTROLS)].map((control) => [control, control.getBoundingClientRect()]));
  const before = places();
  redraw();
  for (const [control, { x, y, width, height }] of places()) {
    const old = before.get(control);
    if (!old || Math.abs(old.x - x) > width / 4 || Math.abs(old.y - y) > height / 4) settle(control);
  }
}

// A key that is held down presses a button once, and Enter on a tick presses none.
document.addEventListener("keydown", (event) => {
  const { key, repeat, target } = event;
  if (key === "Enter" && target.matches(repeat ? "button, input" : "input[type=checkbox]")) event.preventDefault();
});
