// Text that is in no text node: what a style sheet generates, and what a control shows.

const FIELD_KINDS = /^(checkbox|radio|file|password|range|color)$/;
const BUTTON_KINDS = /^(submit|button|reset|image)$/;

function generatedText(style) {
  if (!/^"(?:[^"\\]|\\.)*"$/.test(style.content) || style.display === "none") return "";
  // It has no rectangle to measure, so it counts only where it simply stands in the line.
  const isPlain =
    style.position === "static" &&
    !isTransformed(style) &&
    style.clipPath === "none" &&
    style.overflow === "visible" &&
    ["textIndent", "marginLeft", "marginTop", "paddingLeft", "paddingTop", "letterSpacing"].every(
      (name) => !(Math.abs(parseFloat(style[name])) > 40),
    );
  return isPlain ? style.content.slice(1, -1).replace(/\\a ?/g, " ").replace(/\\(.)/g, "$1") : "";
}

function kindOf(element) {
  const field = element instanceof HTMLLabelElement ? (element.control ?? element) : element;
  if (field instanceof HTMLInputElement) {
    const kind = BUTTON_KINDS.test(field.type)
      ? "button"
      : FIELD_KINDS.test(field.type)
        ? field.type
        : "field";
    return field.checked ? `${kind}, checked` : kind;
  }
  if (field instanceof HTMLTextAreaElement || own(field).isContentEditable) return "field";
  return field instanceof HTMLSelectElement
    ? "choice"
    : field instanceof HTMLAnchorElement
      ? "link"
      : "button";
}

// What a form control shows in place of children.
function valueOf(field, style) {
  if (field instanceof HTMLSelectElement) {
    const options = field.multiple || field.size > 1 ? field.options : field.selectedOptions;
    const listed = [...options].filter((option) => getComputedStyle(option).display !== "none");
    return { text: listed.map((option) => option.label).join(", "), style };
  }
  if (!(field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement)) return null;
  if (!field.value) return { text: field.placeholder, style: getComputedStyle(field, "::placeholder") };
  const isUnwritten = isSecret(field) || FIELD_KINDS.test(field.type) || field.type === "image";
  const room = field.clientWidth - parseFloat(style.paddingLeft) - parseFloat(style.paddingRight);
  const isShifted = Math.abs(parseFloat(style.textIndent)) > 40 || room < SMALLEST;
  return { text: isUnwritten || isShifted ? "" : field.value.replace(/ /g, "\u00a0"), style };
}
