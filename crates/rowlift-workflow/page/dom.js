// Elements are made from values and never from markup, so data stays text.

/**
 * @param {Element} element
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
function filled(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  for (const part of content) {
    if (Array.isArray(part)) filled(element, {}, part);
    else if (part) element.append(part);
  }
  return element;
}

/** @type {(tag: string, attributes: Attributes, ...content: Content[]) => Element} */
export const html = (tag, attributes, ...content) => filled(document.createElement(tag), attributes, content);

/** @type {(tag: string, attributes: Attributes, ...content: Content[]) => Element} */
export const svg = (tag, attributes, ...content) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

/**
 * Makes `shown` like `wanted` with few changes, so that focus, selection and typed text survive an update.
 * @param {Element} shown
 * @param {Element} wanted
 */
export function patch(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  news.forEach((next, index) => {
    const old = olds[index];
    if (!old) shown.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old instanceof Element && next instanceof Element && old.tagName === next.tagName && old.id === next.id) {
      patch(old, next);
    } else old.replaceWith(next);
  });
  for (const old of olds.slice(news.length)) old.remove();
}
