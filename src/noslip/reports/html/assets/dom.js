// A case's text enters the page only as text nodes, never as markup.

function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child) content.append(child);
  element.replaceChildren(content);
  return element;
}

function icon(verdict) {
  const space = document.querySelector(".sprites").namespaceURI;
  const svg = document.createElementNS(space, "svg");
  svg.setAttribute("class", `icon ${verdict}`);
  svg.setAttribute("role", "img");
  svg.setAttribute("aria-label", verdict);
  svg.appendChild(document.createElementNS(space, "use")).setAttribute("href", `#i-${verdict}`);
  return svg;
}

const count = (number) => number.toLocaleString("en-US");

function showScore(value, [low, high]) {
  return low === 0 && high === 1 ? `${Math.round(value * 100)}%` : String(+value.toPrecision(3));
}

// Ids arrive as they are, for looking cases up. These match `visible` in text.py.
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

function visible(text) {
  return text.replace(UNPRINTABLE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}
