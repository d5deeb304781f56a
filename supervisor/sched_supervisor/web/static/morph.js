// Brings an element up to date in place, so that focus, scrolling and what was typed all survive.

// The reader and our scripts set these.
const OUR_OWN = ["open", "tabindex", "data-settling"];

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-keep")) {
    copyAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function copyAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    if (!OUR_OWN.includes(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh) {
  const kept = keyed(old);
  const wanted = keyed(fresh);
  for (const [key, node] of kept) {
    if (!wanted.has(key)) node.remove();
  }
  // Only nodes that are out of order move, since a node that moves loses the focus.
  const staying = new Set([...kept.values()].filter((node) => node.parentNode));
  for (const [key, node] of wanted) {
    const match = kept.get(key);
    const [place = null] = staying;
    if (match) morph(match, node);
    if (match !== place) old.insertBefore(match ?? node, place);
    staying.delete(match);
  }
}

// A node is known by its id or data-key, or else by its place among its kind.
// A button or a tick is known by its target, so that it never turns into another while it has the focus.
// The indentation between tags is left out.
function keyed(parent) {
  const nodes = new Map();
  const seen = new Map();
  for (const node of parent.childNodes) {
    if (node.nodeType === Node.TEXT_NODE && /^\s*\n\s*$/.test(node.nodeValue)) continue;
    const kind = `${node.nodeName} ${node.id || node.dataset?.key || targetOf(node) || ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    nodes.set(`${seen.get(kind)} ${kind}`, node);
  }
  return nodes;
}

const targetOf = (node) => (node.type === "checkbox" ? node.value : node.getAttribute?.("formaction"));
