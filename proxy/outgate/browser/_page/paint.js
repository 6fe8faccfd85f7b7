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

// An image that is drawn once, a few pixels high or wide: an underline, say.
const isSliver = (size, repeat) => repeat === "no-repeat" && /(^| )[0-3](px|%)/.test(size);

// What the filters of an element, and then `outer`, make of a colour.
function tintOf(style, outer) {
  const filters = [...style.filter.matchAll(/(invert|brightness)\(([\d.e-]+)/g)];
  const step = (c, [, name, amount]) =>
    name === "invert" ? c + (255 - 2 * c) * amount : Math.min(255, c * amount);
  if (!filters.length) return outer;
  return (colour) => outer(colour && colour.map((c, i) => (i < 3 ? filters.reduce(step, c) : c)));
}

function opacityOf(style) {
  let opacity = Number(style.opacity);
  for (const [, name, amount] of style.filter.matchAll(/(opacity|contrast|blur)\(([\d.e-]+)/g)) {
    opacity *= name === "blur" ? Number(amount < SMALLEST) : Math.min(1, amount);
  }
  if (style.maskImage !== "none" && isSliver(style.maskSize, style.maskRepeat)) return 0;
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
  else if (style.backgroundImage !== "none" && !isSliver(style.backgroundSize, style.backgroundRepeat))
    fills.push(coloursIn(style.backgroundImage));
  const shadow = /^(.*?\)) 0px 0px 0px (\d+)px inset/.exec(style.boxShadow);
  if (shadow?.[2] >= 20) fills.push([rgba(shadow[1])]);
  return fills;
}

// For what does not fill its rectangle, a test of whether it holds a point.
function outlineOf(element, style, rect) {
  if (element instanceof SVGGeometryElement) {
    const back = element.getScreenCTM()?.inverse();
    return (x, y) => element.isPointInFill(new DOMPoint(x, y).matrixTransform(back));
  }
  if (style.transform === "none" || !(element instanceof HTMLElement)) return null;
  const { a, b, c, d } = new DOMMatrix(style.transform);
  if (!b && !c) return null;
  const [back, middle] = [new DOMMatrix([a, b, c, d, 0, 0]).inverse(), centre(rect)];
  return (x, y) => {
    const point = back.transformPoint({ x: x - middle[0], y: y - middle[1] });
    const { offsetWidth, offsetHeight } = own(element);
    return 2 * Math.abs(point.x) <= offsetWidth && 2 * Math.abs(point.y) <= offsetHeight;
  };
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
      if (left <= x && x <= right && (!paint.outline || paint.outline(x, y))) found.push(paint);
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

// What stays in place and is as high as the window is under or over the page wherever that is scrolled to.
function addPaint(paint, style, space, root) {
  const seen = meet(paint.rect, viewport());
  if (style.position !== "fixed" || !spans(seen, 1, innerHeight - 20)) return void space.paints.push(paint);
  const rect = spans(seen, innerWidth - 20, 1) ? EVERYWHERE : box(seen.left, -Infinity, seen.right, Infinity);
  root.paints.push({ ...paint, rect });
}

function notePaints(element, state, isLayer, order) {
  const { style, rect, self, layer, opacity, areas, tint } = state;
  const fills = fillsOf(element, style).filter((colours) => colours.some((colour) => colour?.[3] !== 0));
  if (!fills.length) return;
  if (style.backgroundClip.includes("text"))
    return void (state.clippedTo = fills.flat().map((c) => c ?? [128, 128, 128, 1]));
  const root = document.documentElement;
  const isCanvas = element === root || (element === document.body && !areas.root.paints.length);
  const rank = isCanvas
    ? [-Infinity]
    : isLayer
      ? [...layer, -Infinity]
      : [...layer, style.display === "inline" ? INLINES : BLOCKS, order - 0.5];
  const solid = element instanceof HTMLImageElement && element.naturalWidth > 0;
  const pieces = style.display === "inline" ? [...own(element).getClientRects()] : [rect];
  const outline = outlineOf(element, style, rect);
  for (const colours of fills) {
    const paint = { colours: isCanvas ? colours : colours.map(tint), opacity, rank, solid };
    if (isCanvas) areas.root.paints.push({ ...paint, rect: EVERYWHERE });
    else
      for (const piece of pieces)
        addPaint({ ...paint, outline, rect: meet(piece, self.clip) }, style, self.space, areas.root);
  }
}

// A ::before or ::after laid over its element is the usual way to give it a backdrop, or a cover.
function noteGeneratedPaint(element, style, state, order) {
  const zIndex = parseInt(style.zIndex) || 0;
  // Where a transformed one lies is not known. Behind its element, it is taken to be the backdrop all the same.
  if (!/absolute|fixed/.test(style.position) || (isTransformed(style) && zIndex >= 0)) return;
  const [left, top, width, height] = [style.left, style.top, style.width, style.height].map(parseFloat);
  if (style.display === "none" || style.visibility !== "visible" || !(width * height > 0)) return;
  const corner = style.position === "fixed" ? [0, 0] : state.areas.corner;
  const [x, y] = [corner[0] + left, corner[1] + top];
  const { clip, space } = state.areas[style.position];
  const rect = meet(
    meet(clip, box(x, y, x + width, y + height)),
    cutOut(style, new DOMRect(x, y, width, height)),
  );
  const [rank, opacity] = [[...state.context, zIndex, order, -Infinity], state.opacity * opacityOf(style)];
  for (const colours of fillsOf(element, style)) {
    const paint = { rect, colours: colours.map(state.tint), opacity, rank, solid: false };
    addPaint(paint, style, space, state.areas.root);
  }
}
