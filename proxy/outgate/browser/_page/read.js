// The text that a person can see. One walk notes every paint and every piece of text with its place. Then each
// piece is judged against the paints. What cannot be shown to be visible is left out.

const MOST_NODES = 200_000;
const DEEPEST = 600;
const MOST_MILLISECONDS = 15_000;

// `shown` says how the parent shows this frame. Returns text, {control}, and {frame, shown}, in reading order.
function read(shown) {
  const root = document.documentElement;
  if (!root) return { parts: [], cut: false };
  const deadline = performance.now() + MOST_MILLISECONDS;
  const walk = { pieces: [], count: 0, cut: false, deadline: deadline - MOST_MILLISECONDS / 2 };
  const dark = isDark(getComputedStyle(root));
  // A frame is transparent only if its colour scheme is that of its element.
  const canvas = shown?.dark === dark ? shown.grounds : [dark ? [18, 18, 18, 1] : [255, 255, 255, 1]];
  const areas = pageAreas(shown);
  const state = {
    areas,
    opacity: shown?.opacity ?? 1,
    scale: shown?.scale ?? 1,
    layer: [],
    context: [],
    clippedTo: [],
    tint: (colour) => colour,
    depth: 0,
  };
  visit(root, { ...state, rect: viewport(), page: areas }, walk);

  const parts = [];
  for (const piece of walk.pieces) {
    if (performance.now() > deadline) return { parts, cut: true };
    const part = typeof piece === "string" ? piece : piece(canvas);
    if (typeof part === "string" && typeof parts.at(-1) === "string") parts[parts.length - 1] += part;
    else if (part) parts.push(part);
  }
  return { parts, cut: walk.cut };
}

function isDark({ colorScheme }) {
  const meta = document.querySelector("meta[name=color-scheme]");
  const scheme = colorScheme === "normal" ? meta?.content : colorScheme;
  const [dark, light] = [/dark/.test(scheme), /light/.test(scheme)];
  return dark && (!light || matchMedia("(prefers-color-scheme: dark)").matches);
}

function visit(element, outer, walk) {
  if (++walk.count > MOST_NODES || outer.depth > DEEPEST || performance.now() > walk.deadline)
    return void (walk.cut = true);
  const style = getComputedStyle(element);
  const { display } = style;
  if (display === "none" || !display) return;
  const name = own(element).localName;
  if (element instanceof SVGElement && /^(defs|symbol|mask|clipPath|pattern|marker)$/.test(name)) return;
  const state =
    display === "contents" ? { ...outer, style, element } : enter(element, style, outer, walk.count);
  if (!state) return;
  state.depth = outer.depth + 1;

  const { pieces } = walk;
  const gap =
    display === "table-cell" || display.startsWith("inline-")
      ? " "
      : /^(inline|contents|ruby)/.test(display) && name !== "br"
        ? ""
        : "\n";
  pieces.push(gap);
  const rank = [...state.layer, INLINES, walk.count];
  if (name === "iframe" || name === "frame") {
    pieces.push((canvas) => frameOf(element, state, rank, canvas));
  } else {
    if (own(element).matches(CONTROLS) || element.control?.matches?.("[type=checkbox], [type=radio]")) {
      pieces.push(
        (canvas) =>
          placeOf(state.rect, state.self, state, rank, canvas) && {
            control: remember(element),
            kind: kindOf(element),
          },
      );
    }
    const value = valueOf(element, style);
    if (value)
      pieces.push((canvas) =>
        isLegible(state.rect, state.self, { ...state, style: value.style }, rank, canvas) ? value.text : "",
      );
    else if (style.contentVisibility !== "hidden") visitChildren(element, state, walk);
  }
  pieces.push(gap);
}

function visitChildren(element, state, walk) {
  const generated = (which) => {
    const [style, rank] = [getComputedStyle(element, which), [...state.layer, INLINES, walk.count]];
    if (style.content === "none") return;
    noteGeneratedPaint(element, style, state, ++walk.count);
    const text = generatedText(style);
    if (!text) return;
    const backing = state.tint(rgba(style.backgroundColor));
    const its = { ...state, style, backing, opacity: state.opacity * opacityOf(style) };
    walk.pieces.push((canvas) => (isLegible(state.rect, state.areas.flow, its, rank, canvas) ? text : ""));
  };
  generated("::before");
  const isShut = element instanceof HTMLDetailsElement && !element.open;
  for (const child of isShut ? [element.querySelector(":scope > summary")] : childrenOf(element)) {
    if (child instanceof Element) visit(child, state, walk);
    else if (child instanceof Text) {
      const rank = [...state.layer, INLINES, ++walk.count];
      walk.pieces.push(
        /\S/.test(child.data)
          ? (canvas) => textOf(child, state, rank, canvas)
          : spaced(child.data, state.style),
      );
    }
  }
  generated("::after");
}

// The state inside an element that has a box, or null if nothing in it can be seen.
function enter(element, style, outer, order) {
  const rect = own(element).getBoundingClientRect();
  // A modal dialog or a popover is drawn on top of the page, whatever its ancestors do.
  const onTop = style.overlay === "auto";
  if (onTop) outer = { ...outer, areas: outer.page, context: [Infinity] };
  const [self, areas] = areasOf(element, style, rect, outer.areas);
  const fading = opacityOf(style);
  const turnedAway = style.backfaceVisibility === "hidden" && new DOMMatrix(style.transform).m33 < 0;
  if (fading * outer.opacity < LEAST_OPACITY || turnedAway) return null;
  if (self.space === areas.root || (style.position === "sticky" && self.space.parent === areas.root)) {
    if (isStranded(rect, outer.rect, areas.root)) return null;
    areas.root.reached = Math.max(areas.root.reached, rect.bottom);
  }

  const inFlex = /flex|grid/.test(outer.style?.display ?? "");
  const zIndex = style.position !== "static" || inFlex ? parseInt(style.zIndex) : NaN;
  const isContext =
    !Number.isNaN(zIndex) ||
    fading < 1 ||
    isTransformed(style) ||
    /fixed|sticky/.test(style.position) ||
    style.isolation === "isolate" ||
    style.clipPath !== "none" ||
    onTop;
  const isLayer = isContext || style.position !== "static";
  // These are painted in one piece, in the place of a line of text.
  const isWhole = inFlex || style.float !== "none" || style.display.startsWith("inline-");
  const inFlow = isWhole ? [...outer.layer, INLINES, order] : outer.layer;
  const layer = isLayer ? [...outer.context, zIndex || 0, order] : inFlow;
  const state = { ...outer, element, style, rect, self, areas, layer, opacity: fading * outer.opacity };
  if (isContext) state.context = layer;
  if (style.display !== "inline") state.block = state;
  if (element !== document.documentElement) state.tint = tintOf(style, outer.tint); // the root's tints all alike
  if (style.visibility === "visible") notePaints(element, state, isLayer || isWhole, order);
  return state;
}

// What surrounds a rectangle, or null if it is clipped away or covered.
function placeOf(rect, area, state, rank, canvas) {
  const seen = meet(rect, area.clip);
  if (state.style.visibility !== "visible" || !spans(seen, 1 / state.scale, SMALLEST / state.scale))
    return null;
  const { found, even } = paintsAt(seen, area.space);
  const { grounds, through } = surroundings(found, rank, canvas);
  const opacity = state.opacity * through;
  return opacity < LEAST_OPACITY
    ? null
    : { grounds, opacity, seen, even: even && seen.right - seen.left > rect.width - 1 };
}

function isLegible(rect, area, state, rank, canvas) {
  const { style, element, scale, clippedTo, tint, backing } = state;
  const drawn = element instanceof SVGTextContentElement ? element.getScreenCTM() : null;
  const size = parseFloat(style.fontSize) * scale * (drawn ? Math.hypot(drawn.c, drawn.d) : 1);
  if (size < SMALLEST || style.webkitTextSecurity !== "none") return null;
  const place = placeOf(rect, area, state, rank, canvas);
  const shows = (ink) =>
    ink[3] * place.opacity >= LEAST_OPACITY &&
    place.grounds.some(
      (ground) => !ground || standsOut(ink, backing ? over(backing, ground, 1) : ground, place.opacity),
    );
  return place && inksOf(element, style, clippedTo).map(tint).some(shows) ? place : null;
}

// The state for one line of text, which on a block's first line takes the colour of ::first-line.
function onLine(rect, state) {
  const { block } = state;
  if (!block || rect.top - block.rect.top - parseFloat(block.style.paddingTop) >= rect.height) return state;
  const style = (block.firstLine ??= getComputedStyle(block.element, "::first-line"));
  const [first, rest, its] = [style, block.style, state.style].map((one) => one.webkitTextFillColor);
  return first !== rest && its === rest ? { ...state, style } : state;
}

function textOf(node, state, rank, canvas) {
  const range = new Range();
  const area = state.areas.flow;
  const look = (start, end) => {
    range.setStart(node, start);
    range.setEnd(node, end);
    const rects = [...range.getClientRects()].filter((rect) => rect.width > 0);
    const length = rects.reduce((sum, rect) => sum + Math.max(rect.width, rect.height), 0);
    const letters = node.data.slice(start, end).replace(/[\s\p{M}\p{C}]/gu, "").length;
    if (length * state.scale < 1.5 * letters) return []; // squeezed into a smudge
    const isAway = (rect) => area.space === state.areas.root && isStranded(rect, state.rect, area.space);
    return rects.map((rect) => !isAway(rect) && isLegible(rect, area, onLine(rect, state), rank, canvas));
  };
  const lines = look(0, node.length);
  if (!lines.length) return "";
  if (lines.every((line) => line?.even)) return spaced(node.data, state.style);
  const word = (text, start) => (look(start, start + text.length).some(Boolean) ? text : " ");
  return spaced(node.data.replace(/\S{1,24}/gu, word), state.style);
}

// Python trims plain spaces, and turns these no-break ones back into plain ones afterwards.
const spaced = (text, style) =>
  style.whiteSpaceCollapse === "collapse" ? text.replace(/\s+/g, " ") : text.replace(/ /g, "\u00a0");

function frameOf(frame, state, rank, canvas) {
  const place = placeOf(state.rect, state.self, state, rank, canvas);
  if (!place || !spans(place.seen, 3 * SMALLEST)) return null;
  const { rect } = state;
  const [wide, high] = [rect.width / frame.offsetWidth, rect.height / frame.offsetHeight];
  const { left, top, right, bottom } = place.seen;
  const clip = box(
    (left - rect.left) / wide,
    (top - rect.top) / high,
    (right - rect.left) / wide,
    (bottom - rect.top) / high,
  );
  const { grounds, opacity } = place;
  const shown = {
    clip,
    grounds,
    opacity,
    scale: state.scale * Math.min(wide, high),
    dark: isDark(state.style),
    still: frame.scrolling === "no",
  };
  return { frame: remember(frame), shown };
}
