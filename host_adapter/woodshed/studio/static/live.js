// Keeps the page true. The server sends the whole of it whenever it changes, and only the differences are applied,
// so that the focus, the scroll position and whatever is being typed all stay.

const RETRY_MILLISECONDS = 1000;
// Attributes that the server knows nothing of.
const OWN = new Set(["open", "aria-pressed", "aria-invalid", "aria-busy", "data-current", "data-edited"]);

/** Controls that hold something which the server has not been told. */
export const unsaved = new WeakSet();

const offline = document.getElementById("offline");
let source = null;
let retry = null;

/** Also for after a form is sent, since a new connection is answered at once. */
export function follow() {
  source?.close();
  clearTimeout(retry);
  if (document.hidden) return; // a browser allows six connections to a server, over all of its tabs
  source = new EventSource(location.pathname + location.search);
  source.onopen = () => (offline.hidden = true);
  source.onmessage = (message) => show(JSON.parse(message.data));
  source.onerror = () => {
    source.close(); // the browser would give up for good on a restarted studio, which wants its new token
    retry = setTimeout(() => {
      offline.hidden = false;
      follow();
    }, RETRY_MILLISECONDS);
  };
}

function show(html) {
  const wanted = new DOMParser().parseFromString(html, "text/html");
  document.title = wanted.title;
  merge(document.getElementById("page"), wanted.getElementById("page"));
  document.dispatchEvent(new Event("refreshed"));
  const next = document.querySelector("a[data-follow]");
  if (next) location.replace(next.href);
}

function merge(shown, wanted) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  if (shown.matches("select") && unsaved.has(shown)) return;
  if (shown.name === "steps_kept") return;
  const { value, checked } = wanted;
  if (shown.matches("form")) {
    // What is being typed was made from the page as it was then, and the server must be told so.
    if (shown.dataset.seen && shown.dataset.edited && shown.id !== "bulk") wanted.dataset.seen = shown.dataset.seen;
    // It has become another order, of which the old refusal is not true.
    if (shown.getAttribute("action") !== wanted.getAttribute("action")) shown.querySelector("[data-own]")?.remove();
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !OWN.has(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value && name !== "open") shown.setAttribute(name, value);
  }
  if (wanted.querySelector(".refusal") && shown.matches("details")) shown.open = true;
  mergeChildren(shown, wanted);
  if (shown.matches("input, textarea, select") && !unsaved.has(shown)) {
    if (shown.type === "checkbox") shown.checked = checked;
    else if (shown.value !== value) shown.value = value;
  }
}

/** Nothing is moved, since that would take the focus from it. */
function mergeChildren(shown, wanted) {
  const old = [...shown.childNodes].filter((node) => !node.dataset?.own);
  for (const node of [...wanted.childNodes]) {
    const index = indexOfTwin(old, node);
    if (index < 0) {
      node.querySelector?.(":scope > [name=steps_kept]")?.removeAttribute("checked"); // only the user ticks a new step
      shown.insertBefore(node, old[0] ?? shown.querySelector(":scope > [data-own]"));
    } else {
      old.splice(0, index).forEach(remove);
      merge(old.shift(), node);
    }
  }
  old.forEach(remove);
}

/** A row stays for as long as one of its labels is being edited, even if it no longer belongs in the list. */
function remove(node) {
  if (!node.querySelector?.(".label:is(:focus-within, [data-edited])")) node.remove();
}

/** An element with an id is looked for anywhere, one without up to the next id, and text only in its place. */
function indexOfTwin(old, node) {
  for (const [index, other] of old.entries()) {
    if (other.nodeName === node.nodeName && other.id === node.id) return index;
    if (node.nodeType !== Node.ELEMENT_NODE || (other.id && !node.id)) break;
  }
  return -1;
}

document.addEventListener("visibilitychange", follow);
