// Keeps a page fresh. Every page works without this, and nothing here builds markup from text.

const REFRESH_MS = 2000;
const UNARMED_MS = 800;
const home = document.body.dataset.home;
const queue = document.getElementById("queue");
const deadlines = new WeakMap();

function setEnabled(card, enabled) {
  // Not `disabled`, which would drop the focus.
  for (const button of card.querySelectorAll("button")) button.ariaDisabled = String(!enabled);
}

// A click that was already on its way when a prompt appeared must not answer it.
function admit(card) {
  deadlines.set(card, Date.now() + card.dataset.left * 1000);
  setEnabled(card, false);
  setTimeout(() => setEnabled(card, !card.matches(".over")), UNARMED_MS);
}

function countDown() {
  for (const card of queue.querySelectorAll("article:not(.over)")) {
    const left = Math.max(0, Math.round((deadlines.get(card) - Date.now()) / 1000));
    const seconds = String(left % 60).padStart(2, "0");
    card.querySelector("[role=timer]").textContent = `${Math.floor(left / 60)}:${seconds} left`;
    card.querySelector("progress").value = left;
  }
}

// New prompts join the end, and one that is over keeps its place until no button would move.
function updateQueue(fresh) {
  const unwatched = document.hidden || !queue.querySelector("article:not(.over)");
  for (const card of [...queue.children]) {
    if (fresh.getElementById(card.id)) continue;
    card.classList.add("over");
    card.querySelector("[role=timer]").textContent = "Over";
    setEnabled(card, false);
    if (unwatched && !card.matches(":focus-within")) card.remove();
  }
  for (const card of fresh.querySelectorAll("#queue > article")) {
    if (!document.getElementById(card.id)) admit(queue.appendChild(card));
  }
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
  if (queue) updateQueue(fresh);
  const regions = [...document.querySelectorAll("[data-live]")];
  if (regions.some(isInUse)) return "Paused";
  for (const region of regions) {
    const next = fresh.getElementById(region.id);
    if (!next.isEqualNode(region)) region.replaceWith(next);
  }
  return "Live";
}

function showPulse(state) {
  const pulse = document.getElementById("pulse");
  if (pulse.textContent !== state) pulse.textContent = pulse.dataset.state = state;
}

// Not fetch(): this parses the page itself, so the CSP can forbid turning any string into markup.
function refresh() {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: 15000 });
  const began = performance.now();
  request.onloadend = () => {
    if (request.status === 401) return location.reload();
    // A page that was slow to make is asked for less often, but prompts never wait.
    setTimeout(refresh, REFRESH_MS + (queue ? 0 : Math.min(20 * (performance.now() - began), 8000)));
    showPulse(request.status === 200 ? update(request.response) : "Offline");
  };
  request.open("GET", location.href);
  request.send();
}

addEventListener("click", (event) => {
  if (event.target.closest("[aria-disabled=true]")) event.preventDefault();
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
  else location.replace(localStorage.home);
}
