// Sends forms without leaving the page, and puts a refusal beside the field that it is about.

import { forgetDraft, keepDraft } from "./drafts.js";
import { follow, unsaved } from "./live.js";

const NO_ANSWER = "The studio did not answer. Start it again, open the address that it prints, and try once more.";
const TOO_LARGE = "That is more than the studio takes at once, which is 1 MiB; shorten it.";
const sending = new WeakMap(); // a form's last body and its end, while it is on its way

async function answerTo(form, body) {
  try {
    const response = await fetch(form.getAttribute("action"), { method: "POST", body });
    return response.status === 413 ? { refusal: TOO_LARGE } : await response.json();
  } catch {
    return { refusal: NO_ANSWER };
  }
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const earlier = sending.get(form);
  if (earlier?.body === `${body}`) return; // Enter both changes a field and submits its form
  if (earlier) return earlier.ended.then(() => send(form, button)); // or it would be stale against the one before
  let end;
  const ended = new Promise((resolve) => (end = resolve));
  sending.set(form, { body: `${body}`, ended });
  if (form.dataset.seen) body.set("seen", form.dataset.seen);
  const sent = new Map([...form.elements].map((control) => [control, control.value]));
  const tasks = new Set(document.querySelectorAll(".task"));
  button?.setAttribute("aria-busy", "true");
  const answer = await answerTo(form, body);
  button?.removeAttribute("aria-busy");
  sending.delete(form);
  end();
  clearRefusals(form.hasAttribute("data-on-change") ? form : document); // another label may still be unsaved
  if (answer.refusal) return refuse(form, button, answer);
  if (answer.seen !== undefined && form.dataset.seen) form.dataset.seen = answer.seen;
  delete form.dataset.edited;
  for (const [control, value] of sent) {
    if (control.value !== value) {
      form.dataset.edited = "true";
      keepDraft(control);
    } else if (!control.closest("[data-keeps-choices]")) {
      unsaved.delete(control);
      forgetDraft(control);
    }
  }
  if (form.id === "bulk") unsaved.delete(document.getElementById("tick-all"));
  if (answer.go && !isThisScreen(answer.go)) return location.assign(answer.go);
  if (answer.go) history.replaceState(null, "", answer.go);
  if (button) document.addEventListener("refreshed", () => showProgress(button, tasks), { once: true });
  follow();
}

/** Such a page is drawn in place, which keeps the scroll position, the focus and the player. */
function isThisScreen(address) {
  const [wanted, here] = [new URL(address, location), new URL(location)];
  return wanted.pathname === here.pathname && wanted.searchParams.get("run") === here.searchParams.get("run");
}

/** On a narrow screen, the work that a button began may be shown far from it. */
function showProgress(button, earlierTasks) {
  const task = [...document.querySelectorAll(".task")].find((one) => !earlierTasks.has(one));
  task?.scrollIntoView({ block: "nearest" });
  if (!button.offsetParent) task?.focus();
}

export function clearRefusals(scope) {
  scope.querySelectorAll("[data-own]").forEach((refusal) => refusal.remove());
  scope.querySelectorAll("[aria-invalid]").forEach((control) => control.removeAttribute("aria-invalid"));
}

export function refuse(form, button, { refusal, argument, seen }) {
  clearRefusals(form);
  const field = [form, ...form.querySelectorAll("[data-argument]")].find((place) =>
    place.dataset.argument?.split(" ").includes(argument),
  );
  const note = Object.assign(document.createElement("p"), { className: "refusal", role: "alert", textContent: refusal });
  note.dataset.own = "true";
  if (seen !== undefined) note.append(" ", overrule(form, button, seen), " ", giveWay(form));
  (field ?? button?.parentElement ?? form).append(note);
  field?.closest("details")?.setAttribute("open", "");
  const control = field?.querySelector(`[name="${argument}"]`) ?? field?.querySelector("input, textarea, select");
  control?.setAttribute("aria-invalid", "true");
  if (button) control?.focus();
  note.scrollIntoView({ block: "nearest" });
}

function choice(text, onclick) {
  return Object.assign(document.createElement("button"), { type: "button", className: "plain", textContent: text, onclick });
}

function overrule(form, button, seen) {
  return choice("Save mine over it", () => {
    form.dataset.seen = seen;
    send(form, button);
  });
}

function giveWay(form) {
  return choice("Keep the other", () => giveUp(form));
}

function giveUp(form) {
  form.reset();
  clearRefusals(form);
  delete form.dataset.edited;
  for (const control of form.elements) {
    unsaved.delete(control);
    forgetDraft(control);
  }
  follow();
}

// By the second click of a double click, another row's button may have moved under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")?.type === "submit") event.preventDefault();
});

document.addEventListener("formdata", ({ formData }) => {
  if (!formData.has("everything")) return;
  for (const box of document.querySelectorAll("[name=song]:not(:checked)")) formData.append("unticked", box.value);
});

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  send(event.target, event.submitter);
});

document.addEventListener("input", ({ target }) => {
  unsaved.add(target);
  if (target.form) target.form.dataset.edited = "true";
  keepDraft(target);
  if (target.id === "tick-all" || (target.name === "everything" && target.checked)) {
    for (const box of document.querySelectorAll("[name=song]")) {
      box.checked = target.checked;
      unsaved.add(box);
    }
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.form?.hasAttribute("data-on-change") && unsaved.has(target)) send(target.form);
  if (target.hasAttribute("data-reloads")) { // another model may have other settings
    const typed = [...new FormData(target.form)].filter(([, value]) => value);
    location.assign(`${location.pathname}?${new URLSearchParams(typed)}#set-model`); // which keeps the focus
  }
});

document.addEventListener("keydown", (event) => {
  const control = event.target;
  if (!control.form?.hasAttribute("data-on-change") || event.isComposing) return;
  if (event.key === "Enter" && !event.shiftKey && control.matches("textarea")) {
    event.preventDefault();
    if (unsaved.has(control)) send(control.form);
  } else if (event.key === "Escape") {
    giveUp(control.form);
  }
});

addEventListener("beforeunload", (event) => {
  if (document.querySelector("#lyrics-form[data-edited]")) event.preventDefault();
});
