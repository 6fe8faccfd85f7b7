// Finding an element, saying what it is, and acting on that very element.

function* elementsIn(root) {
  for (const element of root.querySelectorAll("*")) {
    yield element;
    const shadow = shadowOf(element);
    if (shadow) yield* elementsIn(shadow);
  }
}

// The first match that is displayed, and the frames in which to go on looking. Null for a bad selector.
function find(selector) {
  try {
    document.createDocumentFragment().querySelector(selector);
  } catch {
    return null;
  }
  const elements = [...elementsIn(document)];
  const isShown = (element) => own(element).checkVisibility({ visibilityProperty: true });
  const matches = elements.filter((element) => own(element).matches(selector));
  // Sites hide the file field behind a button of their own.
  const match = matches.find(isShown) ?? matches.find((element) => element.type === "file");
  const frames = elements.filter((element) => own(element).matches("iframe, frame") && isShown(element));
  return { match: match ? remember(match) : null, frames: frames.map(remember) };
}

const isSubmitter = (element) =>
  (element instanceof HTMLButtonElement || element instanceof HTMLInputElement) &&
  /^(submit|image)$/.test(element.type);
const formOf = (element) =>
  element instanceof HTMLFormElement
    ? element
    : element.form instanceof HTMLFormElement
      ? element.form
      : null;
const defaultButton = (form) =>
  [...own(form).getRootNode().querySelectorAll("button, input")].find(
    (one) => isSubmitter(one) && one.form === form,
  );

function labelOf(element) {
  const { innerText, ariaLabel, title } = own(element);
  const value =
    element instanceof HTMLInputElement && BUTTON_KINDS.test(element.type)
      ? element.value || element.alt
      : "";
  return [innerText, value, ariaLabel, title]
    .filter(Boolean)
    .join(" ")
    .replace(/\s+/g, " ")
    .trim()
    .slice(0, 200);
}

// `typed` is a field and the text that it is about to hold.
function describeForm(form, submitter, typed) {
  const method = (submitter?.formMethod || own(form).method).toUpperCase();
  if (method === "DIALOG") return null;
  const url = submitter?.hasAttribute("formaction") ? submitter.formAction : own(form).action;
  const secrets = [...own(form).elements]
    .filter((field) => isSecret(field) && field.value)
    .map((field) => field.name);
  const fields = [...new FormData(form, submitter)].map(([name, value]) => [
    name,
    secrets.includes(name)
      ? ""
      : typed?.field.name === name
        ? typed.text
        : value instanceof File
          ? value.name
          : value,
  ]);
  return { method, url, fields: fields.slice(0, 2000) };
}

// What the browser would do: a click acts on the nearest link, button or label around the point.
function describeClick(element) {
  for (const node of lineage(element)) {
    const actor = node instanceof HTMLLabelElement ? (node.control ?? node) : node;
    const form = isSubmitter(actor) && actor.form && describeForm(actor.form, actor);
    if (form) return { action: "submit", url: form.url, form, label: labelOf(actor) };
    const href = own(node).matches("a, area") && (node.href?.baseVal ?? node.href);
    const url = href && URL.parse(href, document.baseURI);
    const staysHere =
      url &&
      (url.protocol === "javascript:" ||
        (url.href.includes("#") && url.href.split("#")[0] === location.href.split("#")[0]));
    if (url && !staysHere) return { action: "navigate", url: url.href, label: labelOf(node) };
  }
  const control = [...lineage(element)].find((node) => own(node).matches(CONTROLS));
  return { action: "click", url: here(), label: labelOf(control ?? element) };
}

// A frame with no URL of its own, such as about:srcdoc, has its parent's origin.
const here = () => (/^https?:$/.test(location.protocol) ? location.href : self.origin);

const isTextField = (element) =>
  element instanceof HTMLTextAreaElement ||
  (element instanceof HTMLInputElement &&
    !BUTTON_KINDS.test(element.type) &&
    !/^(checkbox|radio|file|hidden)$/.test(element.type));

const takesText = (element) =>
  (isTextField(element) || own(element).isContentEditable) && !element.disabled && !element.readOnly;

// Null where the element is gone, or is not of the kind that the action needs.
function describe(index, action, text) {
  const element = known[index];
  if (!element || !own(element).isConnected) return null;
  const form = formOf(element);
  if (action === "submit" && !form && takesText(element))
    return { action: "click", url: here(), label: (own(element).ariaLabel ?? "").slice(0, 200) };
  if (action === "submit") {
    const submitter = form && (isSubmitter(element) ? element : defaultButton(form));
    const described = form && describeForm(form, submitter);
    return (
      described && { action, url: described.url, form: described, label: submitter ? labelOf(submitter) : "" }
    );
  }
  if (action === "upload")
    return element instanceof HTMLInputElement && element.type === "file" ? { action, url: here() } : null;
  if (action === "select")
    return element instanceof HTMLSelectElement
      ? { action: "click", url: here(), label: text.slice(0, 200) }
      : null;
  if (!takesText(element)) return null;
  return {
    action,
    url: here(),
    form: form && describeForm(form, defaultButton(form), { field: element, text }),
  };
}

function elementAt(x, y) {
  let found = document.elementFromPoint(x, y);
  for (let inner; found && (inner = shadowOf(found)?.elementFromPoint(x, y)) && inner !== found;)
    found = inner;
  return found;
}

// Scrolls to the element. Returns a point at which a click reaches it, and what that click would do.
function aim(index) {
  const element = known[index];
  if (!element || !own(element).isConnected) return null;
  own(element).scrollIntoView({ block: "center", inline: "nearest", behavior: "instant" });
  for (const rect of own(element).getClientRects()) {
    const point = centre(meet(rect, viewport()));
    const hit = elementAt(...point);
    // A frame inside the element would take the click, and nothing here knows what it would do with it.
    if (!hit || own(hit).matches("iframe, frame, object, embed")) continue;
    const reaches = [...lineage(hit)].some((node) => node === element || node.control === element);
    const isSlotted = hit === own(element).getRootNode().host; // the point is on text that the host lends it
    if (reaches || isSlotted) return { point, description: describeClick(reaches ? hit : element) };
  }
  return null;
}

// A bare :hover matches only links on a page with no doctype.
const isHovered = (index) => own(known[index]).matches(":is(:hover)");

// A point of a frame as a point of this document, or null if something else is on top there.
function outwards(index, [x, y]) {
  const frame = known[index];
  const [rect, style] = [frame.getBoundingClientRect(), getComputedStyle(frame)];
  const point = [
    rect.left + ((x + frame.clientLeft + parseFloat(style.paddingLeft)) * rect.width) / frame.offsetWidth,
    rect.top + ((y + frame.clientTop + parseFloat(style.paddingTop)) * rect.height) / frame.offsetHeight,
  ];
  return elementAt(...point) === frame ? point : null;
}

function setValue(field, text) {
  field.value = text;
  announce(field);
}

function announce(field) {
  for (const name of ["input", "change"])
    field.dispatchEvent(new Event(name, { bubbles: true, composed: true }));
}

// Not through the keyboard, whose keys go wherever the page moves the focus: to another origin's frame, say.
function type(index, text) {
  const element = known[index];
  own(element).focus();
  if (isTextField(element)) return (setValue(element, text), true);
  getSelection().selectAllChildren(element);
  return document.execCommand("insertText", false, text);
}

const offered = (list) =>
  [...list.options].filter((one) => !one.matches(":disabled") && getComputedStyle(one).display !== "none");
const plain = (label) => label.replace(/\s+/g, " ").trim();
const options = (index) => offered(known[index]).map((one) => plain(one.label));

// By its place, since two options may have one value.
function choose(index, label) {
  const list = known[index];
  const option = [...list.options].find((one) => !one.matches(":disabled") && plain(one.label) === plain(label));
  if (!option) return false;
  list.selectedIndex = option.index;
  announce(list);
  return true;
}

function giveFile(index, name, type, base64) {
  const [text, files] = [atob(base64), new DataTransfer()];
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  files.items.add(new File([bytes], name, { type }));
  known[index].files = files.files;
  announce(known[index]);
}

function submit(index) {
  const [element, form] = [known[index], formOf(known[index])];
  if (!form) return pressEnter(element);
  const submitter = isSubmitter(element) ? element : defaultButton(form);
  if (submitter) submitter.click();
  else own(form).requestSubmit();
}

// As with `type`, on this very element, and not through the keyboard.
function pressEnter(element) {
  const key = { key: "Enter", code: "Enter", keyCode: 13, which: 13 };
  for (const name of ["keydown", "keypress", "keyup"]) {
    const event = new KeyboardEvent(name, { ...key, bubbles: true, cancelable: true, composed: true });
    if (!own(element).dispatchEvent(event)) return; // the page has acted on it
  }
}

function takesCredential(index, origin, anyField) {
  const field = known[index];
  if (
    self.origin !== origin ||
    !field.isConnected ||
    !isTextField(field) ||
    !(anyField || field.type === "password")
  )
    return false;
  const buttons = [...field.getRootNode().querySelectorAll("[formaction]")].filter(
    (one) => one.form === field.form,
  );
  const targets = field.form ? [own(field.form).action, ...buttons.map((button) => button.formAction)] : [];
  return targets.every((url) => url.startsWith("javascript:") || URL.parse(url)?.origin === origin);
}

// Checked and filled in one step, with none of the page's script between the two.
function fillCredential(index, origin, anyField, value) {
  if (!takesCredential(index, origin, anyField)) return false;
  filledWithSecret.add(known[index]);
  setValue(known[index], value);
  return true;
}

function scroll(index, screens) {
  if (index === null) scrollBy({ top: screens * innerHeight, behavior: "instant" });
  else own(known[index]).scrollBy({ top: screens * own(known[index]).clientHeight, behavior: "instant" });
}

const api = {
  read,
  find,
  describe,
  aim,
  isHovered,
  outwards,
  type,
  options,
  choose,
  giveFile,
  submit,
  takesCredential,
  fillCredential,
  scroll,
  here,
};
const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
return {
  call: (name, values) => JSON.stringify(api[name](...values) ?? null, wellFormed),
  element: (index) => known[index],
  adopt: (root) => void closedRoots.set(root.host, root),
};
