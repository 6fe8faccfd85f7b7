// Keeps a page fresh. Every page works without this, and nothing here builds markup from text.

const REFRESH_MS = 2000;
const UNARMED_MS = 800;
const HELD_MS = 15000;
// With the button that led here, which leaves the address bar below.
const address = location.href;
const home = document.body.dataset.home;
const queue = document.getElementById("queue");
const deadlines = new WeakMap();
const arming = new WeakMap();
const endings = new WeakMap();
let submitting = false;

function setEnabled(card, enabled) {
  // Not `disabled`, which would drop the focus.
  for (const button of card.querySelectorAll("button")) button.ariaDisabled = String(!enabled);
}

// A click that was already on its way when a prompt appeared or moved must not answer it.
function disarm(card) {
  setEnabled(card, false);
  clearTimeout(arming.get(card));
  arming.set(card, setTimeout(() => setEnabled(card, !card.matches(".over")), UNARMED_MS));
}

function admit(card) {
  deadlines.set(card, Date.now() + card.dataset.left * 1000);
  disarm(card);
}

function places() {
  const top = (card) => Math.round(card.querySelector(".buttons").getBoundingClientRect().top);
  return new Map([...(queue?.children ?? [])].map((card) => [card, top(card)]));
}

function countDown() {
  for (const card of queue.querySelectorAll("article:not(.over)")) {
    const left = Math.max(0, Math.round((deadlines.get(card) - Date.now()) / 1000));
    const seconds = String(left % 60).padStart(2, "0");
    card.querySelector("[role=timer]").textContent = `${Math.floor(left / 60)}:${seconds} left`;
    card.querySelector("progress").value = left;
  }
}

// New prompts join the end. One that is over says why and then goes, unless that would move a button in use.
function updateQueue(fresh) {
  const aimedAt = matchMedia("(hover: hover)").matches ? ":hover, :focus-within" : ":has(:focus-visible)";
  const inUse = queue.querySelector(`article:not(.over):is(${aimedAt})`);
  for (const card of [...queue.children]) {
    const next = fresh.getElementById(card.id);
    if (next && !endings.has(card)) {
      follow(card.querySelector(".effect"), next.querySelector(".effect"));
    } else if (next || document.hidden || Date.now() - endings.get(card) > (inUse ? HELD_MS : 0)) {
      card.remove();
    } else {
      if (!endings.has(card)) endings.set(card, Date.now());
      const outcome = fresh.getElementById(card.id.replace("approval", "outcome"));
      card.classList.add("over");
      card.querySelector("[role=timer]").textContent = outcome?.querySelector(".tag").textContent ?? "Finished";
      setEnabled(card, false);
    }
  }
  for (const card of fresh.querySelectorAll("#queue > article")) {
    if (!document.getElementById(card.id)) admit(queue.appendChild(card));
  }
}

function follow(element, next) {
  if (!next.isEqualNode(element)) element.replaceWith(next);
}

function isInUse(region) {
  const selection = getSelection();
  return (
    region.matches(":focus-within, :has(:popover-open, a:hover), :hover:has(button)") ||
    (!selection.isCollapsed && selection.containsNode(region, true))
  );
}

function update(fresh) {
  document.title = fresh.title;
  const [count, freshCount] = [document, fresh].map((page) => page.getElementById("count"));
  if (count.dataset.count !== freshCount.dataset.count) {
    count.dataset.count = count.firstChild.data = freshCount.dataset.count;
  }
  const before = places();
  if (queue) updateQueue(fresh);
  // The children only: a screen reader announces changes within a status that stays.
  for (const region of document.querySelectorAll("[data-always]")) {
    const next = fresh.getElementById(region.id);
    if (!next.isEqualNode(region)) region.replaceChildren(...next.childNodes);
  }
  const regions = [...document.querySelectorAll("[data-live]")];
  const held = regions.some(isInUse);
  if (!held) for (const region of regions) follow(region, fresh.getElementById(region.id));
  for (const [card, top] of places()) if (top !== before.get(card)) disarm(card);
  return held ? "View held" : "Live";
}

function showPulse(state) {
  const pulse = document.getElementById("pulse");
  if (pulse.textContent !== state) pulse.textContent = pulse.dataset.state = state;
}

// Not fetch(): this parses the page itself, so the CSP can forbid turning any string into markup.
function refresh() {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: 60000 });
  const began = performance.now();
  request.onloadend = () => {
    if (request.status === 401 && !submitting) return location.reload();
    // A page that was slow to make is asked for less often, but prompts never wait.
    setTimeout(refresh, REFRESH_MS + (queue ? 0 : Math.min(20 * (performance.now() - began), 30000)));
    showPulse(request.status === 200 ? update(request.response) : "Offline");
  };
  request.open("GET", address);
  request.send();
}

addEventListener("click", (event) => {
  if (event.target.closest("[aria-disabled=true]")) event.preventDefault();
});

// A second click would only drop the first one's answer. Escape stops a submission, so this cannot last.
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (submitting) return event.preventDefault();
  submitting = true;
  setTimeout(() => (submitting = false), 3000);
});

// Back brings the rows of the earlier search, so it must not bring what was typed for the later one.
addEventListener("pageshow", () => {
  submitting = false;
  document.querySelector("form[role=search]")?.reset();
});

if (queue) {
  for (const card of queue.children) admit(card);
  setInterval(countDown, 1000);
}

// Unlike a cookie, this storage belongs to one port. It lets a new tab find its session's path.
if (home) {
  showPulse("Live");
  setTimeout(refresh, REFRESH_MS);
  if (location.search.startsWith("?done=")) history.replaceState(null, "", location.pathname);
  localStorage.home = home;
} else if (localStorage.home && document.getElementById("login")) {
  if (location.pathname.startsWith(localStorage.home)) localStorage.removeItem("home");
  else location.replace(localStorage.home + document.getElementById("login").dataset.page);
}
