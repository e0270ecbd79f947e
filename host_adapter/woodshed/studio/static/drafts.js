// What is typed into a form with `data-draft` outlasts a reload of its tab, until it is saved or given up.

import { unsaved } from "./live.js";

const keyOf = (control) => `${control.form.dataset.draft} ${control.name}`;
const isDrafted = (control) => control.matches("textarea, input:not([type])") && control.form?.dataset.draft;

export function forgetDraft(control) {
  if (isDrafted(control)) sessionStorage.removeItem(keyOf(control));
}

export function keepDraft(control) {
  if (!isDrafted(control)) return;
  sessionStorage.setItem(keyOf(control), JSON.stringify({ value: control.value, seen: control.form.dataset.seen }));
}

for (const control of [...document.querySelectorAll("main :is(input, textarea)")].filter(isDrafted)) {
  const draft = JSON.parse(sessionStorage.getItem(keyOf(control)));
  if (!draft) continue;
  if (draft.value === control.value) {
    forgetDraft(control);
    continue;
  }
  control.value = draft.value;
  if (draft.seen) control.form.dataset.seen = draft.seen; // it is as stale as it was
  control.form.dataset.edited = "true";
  unsaved.add(control);
}
