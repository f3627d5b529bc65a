// Builds and updates the page. Whatever a request holds enters it as a text node, through
// `element`. Nothing is parsed as HTML.

/** Makes an element. `attributes` may be just a class name. Children that are falsy are left out. */
export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) {
    if (value || value === 0) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

/** Makes a disclosure whose content is made when it is first opened. */
export function fold(className, label, makeContent) {
  const node = element("details", className, element("summary", "", label));
  let filling;
  const fill = async () => node.append(element("div", "", await makeContent()));
  node.reveal = () => {
    node.open = true;
    return (filling ??= fill());
  };
  node.addEventListener("toggle", () => node.open && node.reveal());
  return node;
}

/** Gives `parent` these children, keeping the nodes that it has, and so any selection or focus. */
export function patch(parent, ...children) {
  patchChildren(parent, element("div", "", children));
}

function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((fresh, position) => {
    const old = parent.childNodes[position];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.nodeType === Node.TEXT_NODE) patchText(old, fresh.data);
    else if (!old.isEqualNode(fresh)) patchElement(old, fresh);
  });
}

function patchElement(old, fresh) {
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  patchChildren(old, fresh);
}

function patchText(node, text) {
  if (text === node.data) return;
  // To set the whole text would collapse a selection in it.
  if (text.startsWith(node.data)) node.appendData(text.slice(node.data.length));
  else node.data = text;
}

/** Puts these children in order. The one with the focus is never moved, or it would lose that. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next || (child.parentNode === parent && child.contains(document.activeElement))) {
      // Any that it has skipped are still to come, and get moved behind it.
      next = child.nextElementSibling;
    } else {
      parent.insertBefore(child, next);
    }
  }
}

/** Makes nodes of texts that are unmarked and marked in turn. */
export function marked(texts, tag) {
  return texts.map((text, position) => (position % 2 && text ? element(tag, "", text) : text));
}
