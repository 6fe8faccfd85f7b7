// Where an element's contents can be seen. An area is a clip and a space. A space is what scrolls as one:
// the page, a scrollable box, or a fixed or sticky element.

const SMALLEST = 4; // pixels
const newSpace = (parent, port) => ({ parent, port, paints: [] });
const scrolls = (overflow) => overflow === "auto" || overflow === "scroll";
const viewport = () => box(0, 0, innerWidth, innerHeight);

// All that scrolling can bring into the port.
function reach(port, element, style, across, down) {
  const { scrollLeft, scrollTop, scrollWidth, scrollHeight } = own(element);
  const flex = style.display.includes("flex") ? style.flexDirection : "";
  const leftwards =
    (style.direction === "rtl") !== (flex === "row-reverse") || style.writingMode.endsWith("-rl");
  const left = (leftwards ? port.right - scrollWidth : port.left) - scrollLeft;
  const top = (flex === "column-reverse" ? port.bottom - scrollHeight : port.top) - scrollTop;
  return box(
    across ? left : port.left,
    down ? top : port.top,
    across ? left + scrollWidth : port.right,
    down ? top + scrollHeight : port.bottom,
  );
}

// The element whose overflow is the window's.
function windowScroller() {
  const root = document.documentElement;
  return getComputedStyle(root).overflow === "visible" && document.body ? document.body : root;
}

function pageAreas(shown) {
  const style = getComputedStyle(windowScroller());
  const element = document.scrollingElement ?? document.documentElement;
  const free = (overflow) => !shown?.still && (overflow === "visible" || scrolls(overflow));
  const across = free(style.overflowX) && element.scrollWidth > innerWidth;
  const down = free(style.overflowY) && element.scrollHeight > innerHeight;
  const { direction, writingMode } = getComputedStyle(document.body ?? element);
  const port = shown ? meet(viewport(), shown.clip) : viewport();
  const clip = reach(port, element, { direction, writingMode, display: "" }, across, down);
  const space = { ...newSpace(null, null), reached: 0 };
  const flow = { clip, space };
  const corner = [-scrollX, -scrollY]; // from which absolute positions count
  return { flow, absolute: flow, corner, fixed: { clip: port, space }, root: space, moves: across || down };
}

// The areas for the element's own box and for its contents.
function areasOf(element, style, rect, outer) {
  const { position } = style;
  let self = position === "absolute" ? outer.absolute : position === "fixed" ? outer.fixed : outer.flow;
  const floats = position === "sticky" || (position === "fixed" && outer.moves && self.space === outer.root);
  const lazy = style.contentVisibility === "auto"; // it has no true size until it is near the screen
  if (floats || lazy) self = { clip: self.clip, space: newSpace(self.space, lazy ? rect : null) };
  if (lazy && spans(meet(self.clip, rect), 0)) self.clip = { ...self.clip, bottom: Infinity };

  const cut = cutOut(style, rect);
  const within = (area) => (cut === EVERYWHERE ? area : { clip: meet(area.clip, cut), space: area.space });
  self = within(self);
  const flow = overflowArea(element, style, rect, self);
  const holdsAll = holdsFixed(style);
  const fixed = holdsAll ? flow : within(outer.fixed);
  if (!holdsAll && position === "static")
    return [self, { ...outer, flow, fixed, absolute: within(outer.absolute) }];
  const corner = [rect.left + own(element).clientLeft, rect.top + own(element).clientTop];
  return [self, { ...outer, flow, fixed, absolute: flow, corner }];
}

const holdsFixed = (style) =>
  isTransformed(style) ||
  /paint|layout|strict|content/.test(style.contain) ||
  /transform|translate|scale|rotate|filter|perspective/.test(style.willChange);

const isTransformed = (style) =>
  ["transform", "translate", "scale", "rotate", "filter", "perspective"].some(
    (name) => style[name] !== "none",
  );

function overflowArea(element, style, rect, self) {
  const contained = /paint|strict|content/.test(style.contain);
  if (style.overflow === "visible" && !contained) return self;
  if (style.display === "inline" && !(element instanceof SVGSVGElement)) return self;
  if (/table-row|-group/.test(style.display)) return self;
  if (element === document.documentElement || element === windowScroller()) return self;

  const { scrollWidth, clientWidth, scrollHeight, clientHeight, clientLeft, clientTop } = own(element);
  const border = (side) => parseFloat(style[`border${side}Width`]) || 0;
  const inside = box(
    rect.left + clientLeft,
    rect.top + clientTop,
    rect.right - border("Right"),
    rect.bottom - border("Bottom"),
  );
  const edges = { ...inside };
  if (!contained && style.overflowX === "visible") Object.assign(edges, { left: -Infinity, right: Infinity });
  if (!contained && style.overflowY === "visible") Object.assign(edges, { top: -Infinity, bottom: Infinity });
  const port = meet(self.clip, edges);
  const across = scrolls(style.overflowX) && scrollWidth > clientWidth;
  const down = scrolls(style.overflowY) && scrollHeight > clientHeight;
  if (!across && !down) return { clip: port, space: self.space };
  if (!spans(port, 2 * SMALLEST)) return { clip: NOWHERE, space: self.space };
  const whole = reach(inside, element, style, across, down);
  const [x, y] = [across ? whole : port, down ? whole : port];
  return { clip: box(x.left, y.top, x.right, y.bottom), space: newSpace(self.space, port) };
}

// A rectangle around what `clip` and `clip-path` leave.
function cutOut(style, rect) {
  let cut = EVERYWHERE;
  if (style.clip !== "auto" && /absolute|fixed/.test(style.position)) {
    const [top, right, bottom, left] = style.clip.slice(5, -1).split(/,? /).map(parseFloat);
    const or = (value, otherwise) => (Number.isNaN(value) ? otherwise : value);
    cut = box(
      rect.left + or(left, 0),
      rect.top + or(top, 0),
      rect.left + or(right, rect.width),
      rect.top + or(bottom, rect.height),
    );
  }
  // A computed calc() is a percentage and a length, and becomes one word: 50%+1px.
  const path = style.clipPath.replace(/calc\((\S+%) ([+-]) (\S+px)\)/g, "$1$2$3");
  const [, shape, inside] = /^(\w+)\((.*)\)/.exec(path) ?? [];
  if (!shape) return cut;
  const length = (text = "", whole) =>
    text.includes("%")
      ? (parseFloat(text) * whole) / 100 + (parseFloat(text.split("%")[1]) || 0)
      : parseFloat(text);
  const x = (text) => length(text, rect.width);
  const y = (text) => length(text, rect.height);
  let left;
  if (shape === "inset") {
    const [t, r = t, b = t, l = r] = inside.split(" round")[0].split(" ");
    left = box(rect.left + x(l), rect.top + y(t), rect.right - x(r), rect.bottom - y(b));
  } else if (shape === "polygon") {
    const points = inside
      .replace(/^[a-z]+, /, "")
      .split(", ")
      .map((point) => point.split(" "));
    const [xs, ys] = [
      points.map(([first]) => rect.left + x(first)),
      points.map(([, second]) => rect.top + y(second)),
    ];
    left = box(Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys));
  } else if (shape === "circle" || shape === "ellipse") {
    const [radii, at = "50% 50%"] = inside.split(/ ?at /);
    const [[wide, high = wide], [across, down]] = [radii.split(" "), at.split(" ")];
    const [cx, cy] = [rect.left + x(across), rect.top + y(down)];
    // The default radius, closest-side, is not written out.
    const sides = [cx - rect.left, rect.right - cx, cy - rect.top, rect.bottom - cy].map(Math.abs);
    const closest = [Math.min(...sides.slice(0, 2)), Math.min(...sides.slice(2))];
    if (shape === "circle") closest.fill(Math.min(...closest));
    const [rx, ry] = radii ? [x(wide), y(high)] : closest;
    left = box(cx - rx, cy - ry, cx + rx, cy + ry);
  }
  return left && !Object.values(left).some(Number.isNaN) ? meet(cut, left) : cut;
}

// Scrolling would get there, but only across screens of nothing: `left: 9999px`.
// `root.reached` is how far down the page has come, which a parent of fixed height does not tell.
const isStranded = (rect, parent, root) =>
  rect.left > Math.max(parent.right, innerWidth) + 1500 ||
  rect.top > Math.max(parent.bottom, innerHeight, root.reached) + 5000;
