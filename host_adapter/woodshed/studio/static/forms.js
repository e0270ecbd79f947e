// Sends forms without leaving the page, and puts a refusal beside the field that it is about.

import { follow, unsaved } from "./live.js";

const NO_ANSWER = "The studio did not answer. Start it again, open the address that it prints, and try once more.";
const TOO_LARGE = "That is more than the studio takes at once, which is 1 MiB; shorten it.";
const sending = new WeakMap(); // a form's last body, while it is on its way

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
  if (sending.get(form) === `${body}`) return; // Enter both changes a field and submits its form
  sending.set(form, `${body}`);
  const sent = new Map([...form.elements].map((control) => [control, control.value]));
  button?.setAttribute("aria-busy", "true");
  const answer = await answerTo(form, body);
  button?.removeAttribute("aria-busy");
  sending.delete(form);
  const scope = form.hasAttribute("data-on-change") ? form : document; // another label may still be unsaved
  scope.querySelectorAll("[data-own]").forEach((refusal) => refusal.remove());
  scope.querySelectorAll("[aria-invalid]").forEach((control) => control.removeAttribute("aria-invalid"));
  if (answer.refusal) return refuse(form, button, answer);
  for (const [control, value] of sent) {
    if (control.value === value && !form.hasAttribute("data-keeps-choices")) unsaved.delete(control);
  }
  delete form.dataset.edited;
  if (form.id === "bulk") unsaved.delete(document.getElementById("tick-all"));
  follow();
  if (answer.go) location.assign(answer.go);
}

function refuse(form, button, { refusal, argument }) {
  const field = [form, ...form.querySelectorAll("[data-argument]")].find((place) =>
    place.dataset.argument?.split(" ").includes(argument),
  );
  const note = Object.assign(document.createElement("p"), { className: "refusal", role: "alert", textContent: refusal });
  note.dataset.own = "true";
  (field ?? button?.parentElement ?? form).append(note);
  field?.closest("details")?.setAttribute("open", "");
  const control = field?.querySelector(`[name="${argument}"]`) ?? field?.querySelector("input, textarea, select");
  control?.setAttribute("aria-invalid", "true");
  if (button) control?.focus();
  note.scrollIntoView({ block: "nearest" });
}

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  send(event.target, event.submitter);
});

document.addEventListener("input", ({ target }) => {
  unsaved.add(target);
  if (target.form) target.form.dataset.edited = "true";
  if (target.id === "tick-all") {
    for (const box of document.querySelectorAll("[name=song]")) {
      box.checked = target.checked;
      unsaved.add(box);
    }
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.form?.hasAttribute("data-on-change")) send(target.form);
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
    control.form.reset();
    control.form.querySelector("[data-own]")?.remove();
    control.removeAttribute("aria-invalid");
    unsaved.delete(control);
  }
});

addEventListener("beforeunload", (event) => {
  if (document.querySelector("#lyrics-form[data-edited]")) event.preventDefault();
});
