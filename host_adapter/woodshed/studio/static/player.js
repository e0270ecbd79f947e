// The one player. A button with `data-play` chooses its sound, and those of one `data-group` share a position.

const LONGEST_DRAWN = 600; // seconds; decoding more for a waveform would take too much memory
const BARS = 200;
const SEEK_SECONDS = 5;

const player = document.getElementById("player");
const toggle = player.querySelector("button");
const slider = player.querySelector("input");
const canvas = player.querySelector("canvas");
const state = document.getElementById("player-state");
export const audio = player.querySelector("audio");

/** The sound that was last chosen. */
export let chosen = {};
let resumeAt = 0; // where to play from, for as long as the sound is loading
let peaks = [];

const position = () => (audio.readyState ? audio.currentTime : resumeAt);
const clock = (seconds) => `${Math.floor(seconds / 60)}:${`${Math.floor(seconds % 60)}`.padStart(2, "0")}`;

function play() {
  audio.play().catch(() => {}); // another was chosen meanwhile, or the error event says why
}

function playOrPause() {
  if (audio.paused) play();
  else audio.pause();
}

function load(address, words) {
  state.textContent = words;
  audio.src = address;
  audio.currentTime = resumeAt;
  play();
}

function choose({ play: address, title, group, start, blind }) {
  if (address !== chosen.address || audio.error) {
    const switching = group && group === chosen.group;
    resumeAt = Number(start ?? (switching ? position() : 0));
    chosen = { address, group, isBlind: blind !== undefined };
    if (!switching || chosen.isBlind) peaks = [];
    audio.loop = Boolean(group);
    player.hidden = false;
    document.getElementById("playing").textContent = title;
    load(address, "Loading…");
  } else if (start) {
    audio.currentTime = Number(start);
    play();
  } else {
    playOrPause();
  }
}

async function findPeaks(address) {
  const bytes = await (await fetch(address)).arrayBuffer();
  const samples = (await new OfflineAudioContext(1, 1, 8000).decodeAudioData(bytes)).getChannelData(0);
  const width = Math.floor(samples.length / BARS);
  const levels = Array.from({ length: BARS }, (_, bar) =>
    Math.sqrt(samples.subarray(bar * width, (bar + 1) * width).reduce((sum, sample) => sum + sample ** 2, 0)),
  );
  const loudest = Math.max(...levels) || 1;
  if (address === audio.src) peaks = levels.map((level) => level / loudest);
  draw();
}

function draw() {
  const colours = getComputedStyle(player);
  const pen = canvas.getContext("2d");
  const step = canvas.width / BARS;
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = colours.getPropertyValue("--accent");
  for (let bar = 0; bar < BARS; bar++) {
    const height = Math.max(4, canvas.height * (peaks[bar] ?? 0));
    pen.globalAlpha = bar < (BARS * position()) / slider.max ? 1 : 0.3;
    pen.fillRect(bar * step, (canvas.height - height) / 2, 0.65 * step, height);
  }
}

function showPosition() {
  if (Number.isFinite(audio.duration)) slider.max = audio.duration;
  slider.value = position();
  slider.ariaValueText = clock(position());
  document.getElementById("position").textContent = `${clock(position())} / ${clock(slider.max)}`;
  draw();
}

function markButtons() {
  toggle.ariaPressed = !audio.paused;
  for (const button of document.querySelectorAll("[data-play]:not([data-start])")) {
    const isChosen = button.dataset.play === chosen.address;
    button.toggleAttribute("data-current", isChosen);
    button.ariaPressed = isChosen && !audio.paused;
  }
}

/** A take that has left the page falls silent, since another now has its place and perhaps its name. */
function followTake() {
  if (!chosen.group?.startsWith("takes")) return;
  const button = [...document.querySelectorAll("[data-play]")].find((one) => one.dataset.play === chosen.address);
  if (button) {
    document.getElementById("playing").textContent = button.dataset.title;
  } else {
    audio.pause();
    chosen = {};
    player.hidden = true;
  }
}

audio.addEventListener("error", () => {
  if (audio.src.endsWith("&converted=1")) {
    state.textContent = "This file can't be played.";
    audio.pause();
  } else {
    load(`${chosen.address}&converted=1`, "Converting it for the browser…");
  }
});
audio.addEventListener("loadedmetadata", () => {
  state.textContent = "";
  showPosition();
  if (chosen.isBlind) return; // its shape would tell a take from the others
  if (audio.duration <= LONGEST_DRAWN) findPeaks(audio.src).catch(() => {}); // it plays as well without one
});
audio.addEventListener("timeupdate", showPosition);
audio.addEventListener("play", markButtons);
audio.addEventListener("pause", markButtons);
document.addEventListener("refreshed", followTake);
document.addEventListener("refreshed", markButtons);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

toggle.addEventListener("click", playOrPause);
slider.addEventListener("input", () => (audio.currentTime = slider.value));
slider.addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction) return;
  event.preventDefault();
  audio.currentTime += direction * Math.min(SEEK_SECONDS, audio.duration / 10);
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-play]");
  if (button) choose(button.dataset);
});
document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=range], [type=checkbox])");
  if (/^[1-9]$/.test(event.key) && !isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) {
    document.querySelector(`[aria-keyshortcuts="${event.key}"]`)?.click();
  }
});
