// Building and updating elements. Strings only ever become text nodes, never markup.

const SVG = new Set(["svg", "g", "rect", "line", "path", "circle", "title"]);

export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) node.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on") || name === "checked") node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...rest.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

// Changes only what differs, so that focus, selection and scrolling survive each refresh.
export function render(parent, ...children) {
  morphChildren(parent, h("", children));
}

function morphChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const keyOf = (node) => node?.dataset?.key;
  const keyed = new Map([...old.childNodes].filter(keyOf).map((node) => [keyOf(node), node]));
  wanted.forEach((node, index) => {
    const there = old.childNodes[index];
    const match = keyOf(node) ? keyed.get(keyOf(node)) : !keyOf(there) && there?.nodeName === node.nodeName && there;
    if (match) morph(match, node);
    if ((match || node) !== there) old.insertBefore(match || node, there ?? null);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function morph(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const property of ["onclick", "onchange", "checked"]) if (property in fresh) old[property] = fresh[property];
  morphChildren(old, fresh);
}
