// Keeps #live and each .refreshed up to date by fetching the page again. Everything else works without this script.
"use strict";

const interval = 2000;
const state = document.getElementById("state");
const pause = document.getElementById("pause");
let paused = false;
let shown = document.getElementById("live").innerHTML;

function say(text) {
  if (state.textContent !== text) state.textContent = text;
  state.className = text === "Live" ? "success" : "timeout";
}

// Replacing what somebody has selected, or reached by keyboard, would lose their place.
function inUse(region) {
  const selection = getSelection();
  return region.querySelector(":focus-visible") || (!selection.isCollapsed && selection.containsNode(region, true));
}

function show(request) {
  if (paused) return;
  if (request.status === 403 || (request.responseURL && new URL(request.responseURL).pathname !== location.pathname)) {
    location.reload(); // The session has ended, or has lost its role.
    return;
  }
  const region = document.getElementById("live");
  const fresh = request.status === 200 && request.response?.getElementById("live");
  if (!fresh) return say("Out of date; retrying");
  // Nothing may move a row of the inbox while the pointer is over it. New rows at its end move none.
  const pointing = region.querySelector(".inbox:hover");
  for (const part of document.querySelectorAll(pointing ? "#waiting" : ".refreshed")) {
    const freshPart = request.response.getElementById(part.id);
    if (freshPart.innerHTML !== part.innerHTML) part.replaceWith(freshPart);
  }
  if (fresh.innerHTML !== shown) {
    const moves = pointing && !fresh.dataset.order.startsWith(region.dataset.order);
    if (moves || inUse(region)) return say("Held while in use");
    shown = fresh.innerHTML;
    region.replaceWith(fresh);
  }
  say("Live");
}

// Unlike fetch, XMLHttpRequest parses HTML itself, so no string is ever made into markup here.
function refresh() {
  if (paused || document.hidden) return setTimeout(refresh, interval);
  const request = new XMLHttpRequest();
  const began = performance.now();
  request.open("GET", location.href);
  request.responseType = "document";
  request.timeout = 10000;
  request.onloadend = () => {
    // A page that is costly to make is asked for less often.
    setTimeout(refresh, Math.min(Math.max(interval, 30 * (performance.now() - began)), 5 * interval));
    show(request);
  };
  request.send();
}

pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  say(paused ? "Paused" : "Live");
});
document.getElementById("updates").hidden = false;
say("Live");
setTimeout(refresh, interval);
