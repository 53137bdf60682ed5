// Build elements. Strings only ever become text nodes, so no name can turn into markup.
// These are classic scripts that share one scope, as a page on a disk may not load modules.
"use strict";

const SVG_TAGS = new Set(["svg", "path", "circle", "rect"]);

/** h("a.quiet", {href}, "text", child, [more]). Attributes are optional; falsy children vanish. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Make a link to another site, if the address is a web page's. */
function outside(address, text) {
  return /^https?:\/\/[^@\s]+$/.test(address ?? "") ? h("a", { href: address }, text) : text;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

const distinct = (items) => [...new Set(items)];
