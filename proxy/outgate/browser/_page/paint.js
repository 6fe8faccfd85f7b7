// What is painted under and over a piece of text. A paint is a rectangle with colours and a rank. Ranks are
// lists that sort as CSS paints: a z-index and a place in the tree for each stacking context.

const LEAST_CONTRAST = 1.2;
const LEAST_OPACITY = 0.1;
const [BLOCKS, INLINES] = [-0.6, -0.3]; // between negative z-indexes and positioned elements

const palette = new Map();
const easel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

// Any CSS colour as [red, green, blue, alpha].
function rgba(colour) {
  if (!palette.has(colour)) {
    easel.clearRect(0, 0, 1, 1);
    easel.fillStyle = "transparent";
    easel.fillStyle = colour;
    easel.fillRect(0, 0, 1, 1);
    const [red, green, blue, alpha] = easel.getImageData(0, 0, 1, 1).data;
    palette.set(colour, [red, green, blue, alpha / 255]);
  }
  return palette.get(colour);
}

const coloursIn = (text) => (text.match(/\b(?:rgba?|color|(?:ok)?l(?:ab|ch))\([^()]*\)/g) ?? []).map(rgba);
const over = (top, under, opacity) => under.map((c, i) => (i < 3 ? c + (top[i] - c) * top[3] * opacity : 1));

function luminance(colour) {
  const [red, green, blue] = colour.map((c) => (c <= 10 ? c / 3294.6 : ((c / 255 + 0.055) / 1.055) ** 2.4));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
}

function standsOut(ink, ground, opacity) {
  const seen = over(ink, ground, opacity);
  const ratio = luminance(seen) / luminance(ground);
  // Red on an equally bright green is ugly, but it can be read.
  return Math.max(ratio, 1 / ratio) >= LEAST_CONTRAST || seen.some((c, i) => Math.abs(c - ground[i]) > 80);
}

function opacityOf(style) {
  let opacity = Number(style.opacity);
  for (const [, name, amount] of style.filter.matchAll(/(opacity|contrast|blur)\(([\d.e-]+)/g)) {
    opacity *= name === "blur" ? Number(amount < SMALLEST) : Math.min(1, amount);
  }
  const mask = style.maskImage.includes("url(") ? [] : coloursIn(style.maskImage);
  return mask.length ? opacity * Math.max(...mask.map((colour) => colour[3])) : opacity;
}

// The colours in which an element's letters are drawn.
function inksOf(element, style, clippedTo) {
  if (element instanceof SVGElement) {
    const ink = (paint, opacity) =>
      (paint.startsWith("url(") ? [128, 128, 128, 1] : rgba(paint)).map((c, i) => (i < 3 ? c : c * opacity));
    return [
      ink(style.fill, style.fillOpacity),
      ink(style.stroke, parseFloat(style.strokeWidth) ? style.strokeOpacity : 0),
    ];
  }
  const inks = [rgba(style.webkitTextFillColor), ...clippedTo];
  if (parseFloat(style.webkitTextStrokeWidth) >= 0.3) inks.push(rgba(style.webkitTextStrokeColor));
  const isNear = (style.textShadow.match(/[\d.]+(?=px)/g) ?? []).every((pixels) => pixels < 12);
  return isNear ? [...inks, ...coloursIn(style.textShadow)] : inks;
}

// A picture's colours are unknown, and written as null.
function fillsOf(element, style) {
  if (element instanceof SVGGeometryElement)
    return [
      [
        style.fill.startsWith("url(")
          ? null
          : rgba(style.fill).with(3, rgba(style.fill)[3] * style.fillOpacity),
      ],
    ];
  const fills = [[rgba(style.backgroundColor)]];
  const isPicture =
    /^(img|video|canvas|image)$/.test(own(element).localName) || style.backgroundImage.includes("url(");
  if (isPicture) fills.push([null]);
  else if (style.backgroundImage !== "none") fills.push(coloursIn(style.backgroundImage));
  return fills;
}

function compareRanks(a, b) {
  const at = a.findIndex((step, i) => step !== b[i]);
  return at < 0 ? a.length - b.length : a[at] - (b[at] ?? -Infinity);
}

// The paints at the middle of a rectangle, and whether they are the same all along it.
function paintsAt(rect, space) {
  const found = [];
  let even = true;
  for (let [x, y] = centre(rect); space; space = space.parent) {
    for (const paint of space.paints) {
      const { left, top, right, bottom } = paint.rect;
      if (y < top || y > bottom) continue;
      if (left <= x && x <= right) found.push(paint);
      if (
        (rect.left + 1 < left && left < rect.right - 1) ||
        (rect.left + 1 < right && right < rect.right - 1)
      )
        even = false;
    }
    // Scrolled into view, it lies over whatever its box lies over.
    if (space.port && !holds(space.port, [x, y])) [x, y] = centre(space.port);
  }
  return { found: found.sort((a, b) => compareRanks(a.rank, b.rank)), even };
}

// The colours that may be behind something of this rank, and how much of it the paints above let through.
function surroundings(paints, rank, canvas) {
  let [grounds, through] = [canvas, 1];
  for (const { colours, opacity, rank: its, solid } of paints) {
    if (compareRanks(its, rank) > 0) {
      through *= 1 - opacity * Math.min(...colours.map((colour) => (colour ? colour[3] : Number(solid))));
    } else {
      const mix = (colour, ground) =>
        colour && ground ? over(colour, ground, opacity) : colour?.[3] * opacity > 0.9 ? colour : null;
      grounds = colours.flatMap((colour) => grounds.map((ground) => mix(colour, ground))).slice(0, 16);
    }
  }
  return { grounds, through };
}

function notePaints(element, state, isLayer, inFlex, order) {
  const { style, rect, self, layer, opacity, areas } = state;
  const fills = fillsOf(element, style).filter((colours) => colours.some((colour) => colour?.[3] !== 0));
  if (!fills.length) return;
  if (style.backgroundClip.includes("text"))
    return void (state.clippedTo = fills.flat().map((c) => c ?? [128, 128, 128, 1]));
  const root = document.documentElement;
  const isCanvas = element === root || (element === document.body && !areas.root.paints.length);
  // What stays in place and fills the window is under or over the page wherever that is scrolled to.
  const fillsWindow =
    style.position === "fixed" &&
    spans(meet(meet(rect, self.clip), viewport()), innerWidth - 20, innerHeight - 20);
  const isInline = style.display.startsWith("inline") || inFlex || style.float !== "none";
  const rank = isCanvas
    ? [-Infinity]
    : isLayer
      ? [...layer, -Infinity]
      : [...layer, isInline ? INLINES : BLOCKS, order - 0.5];
  const solid = element instanceof HTMLImageElement && element.naturalWidth > 0;
  const pieces = style.display === "inline" ? [...own(element).getClientRects()] : [rect];
  for (const colours of fills) {
    if (isCanvas || fillsWindow) areas.root.paints.push({ rect: EVERYWHERE, colours, opacity, rank, solid });
    else
      for (const piece of pieces)
        self.space.paints.push({ rect: meet(piece, self.clip), colours, opacity, rank, solid });
  }
}

// A ::before or ::after laid over its element is the usual way to give it a backdrop, or a cover.
function noteGeneratedPaint(element, style, state, order) {
  if (style.position !== "absolute" || state.style.position === "static" || isTransformed(style)) return;
  const [left, top, width, height] = [style.left, style.top, style.width, style.height].map(parseFloat);
  if (style.display === "none" || style.visibility !== "visible" || !(width * height > 0)) return;
  const [x, y] = [
    state.rect.left + own(element).clientLeft + left,
    state.rect.top + own(element).clientTop + top,
  ];
  const { clip, space } = state.areas.absolute;
  const rect = meet(
    meet(clip, box(x, y, x + width, y + height)),
    cutOut(style, new DOMRect(x, y, width, height)),
  );
  const [rank, opacity] = [
    [...state.context, parseInt(style.zIndex) || 0, order, -Infinity],
    state.opacity * opacityOf(style),
  ];
  for (const colours of fillsOf(element, style))
    space.paints.push({ rect, colours, opacity, rank, solid: false });
}
