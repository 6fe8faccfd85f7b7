// The files of this folder run as one function in an isolated world, where a page's own changes to globals
// and prototypes do not exist.

// A form's fields shadow its properties even here: <input name="action"> replaces form.action.
const own = (node) =>
  node instanceof HTMLFormElement
    ? new Proxy(
        {},
        {
          get(_, key) {
            const value = Reflect.get(HTMLFormElement.prototype, key, node);
            return typeof value === "function" ? value.bind(node) : value;
          },
        },
      )
    : node;

const closedRoots = new WeakMap();
const shadowOf = (element) => own(element).shadowRoot ?? closedRoots.get(element);
const parentOf = (node) => own(node).assignedSlot ?? own(node).parentElement ?? own(node).parentNode?.host;

function childrenOf(element) {
  const assigned = element instanceof HTMLSlotElement ? element.assignedNodes() : [];
  return assigned.length ? assigned : own(shadowOf(element) ?? element).childNodes;
}

function* lineage(node) {
  for (; node; node = parentOf(node)) yield node;
}

// Python knows elements by their place here.
const known = [];
const places = new WeakMap();
function remember(element) {
  if (!places.has(element)) places.set(element, known.push(element) - 1);
  return places.get(element);
}

const filledWithSecret = new WeakSet();
const isSecret = (field) => field.type === "password" || filledWithSecret.has(field);

const CONTROLS = `a[href], button, input, select, textarea, summary, [contenteditable=""], [contenteditable=true],
  [onclick], [role=button], [role=link], [role=tab], [role=menuitem], [role=checkbox], [role=option]`;

const box = (left, top, right, bottom) => ({ left, top, right, bottom });
const EVERYWHERE = box(-Infinity, -Infinity, Infinity, Infinity);
const NOWHERE = box(0, 0, 0, 0);
const meet = (a, b) =>
  box(
    Math.max(a.left, b.left),
    Math.max(a.top, b.top),
    Math.min(a.right, b.right),
    Math.min(a.bottom, b.bottom),
  );
const spans = (a, width, height = width) => a.right - a.left >= width && a.bottom - a.top >= height;
const centre = (a) => [(a.left + a.right) / 2, (a.top + a.bottom) / 2];
const holds = (a, [x, y]) => a.left <= x && x <= a.right && a.top <= y && y <= a.bottom;
