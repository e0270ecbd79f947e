// A song's lyrics against its sound: lighting the line that is sung, and stamping a line with the time.

import { clearRefusals, refuse } from "./forms.js";
import { audio, chosen } from "./player.js";

function lightLine() {
  for (const line of document.querySelectorAll("[data-start]")) {
    const { play, start, end } = line.dataset;
    const isSung = play === chosen.address && start <= audio.currentTime && audio.currentTime < end;
    if (isSung && !line.hasAttribute("data-current")) {
      const list = line.closest("ol");
      list.scrollTop = line.offsetTop - list.clientHeight / 2;
    }
    line.toggleAttribute("data-current", isSung);
  }
}

/** Give the cursor's line the time that is playing, and go on to the next line that has words. */
function stampLine() {
  const box = document.getElementById("lyrics");
  if (chosen.address !== document.getElementById("stamp").dataset.song) {
    return refuse(box.form, null, { refusal: "Play the song first, and stamp each line as it is sung.", argument: "lyrics" });
  }
  clearRefusals(box.form);
  const start = box.value.slice(0, box.selectionStart).lastIndexOf("\n") + 1;
  const [oldStamp] = box.value.slice(start).match(/^(\[\d+:[\d.]+\])?/);
  const hundredths = Math.round(100 * audio.currentTime);
  const minutes = `${Math.floor(hundredths / 6000)}`.padStart(2, "0");
  const seconds = ((hundredths % 6000) / 100).toFixed(2).padStart(5, "0");
  box.setRangeText(`[${minutes}:${seconds}]`, start, start + oldStamp.length);
  const [line] = box.value.slice(start).match(/^.*(\n(\s*\[.*\])*\s*)?/);
  box.focus();
  box.setSelectionRange(start + line.length, start + line.length);
  box.dispatchEvent(new Event("input", { bubbles: true }));
}

audio.addEventListener("timeupdate", lightLine);
document.addEventListener("click", ({ target }) => target.id === "stamp" && stampLine());
document.addEventListener("keydown", (event) => {
  if (event.target.form?.id === "lyrics-form" && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    stampLine();
  }
});
