// The page's building blocks. Strings only ever become text nodes, never markup.

/** @import { Status } from "./types.js" */
/** @typedef {Node | string} Content */
/**
 * @template Row
 * @typedef {{ title: string, cell: (row: Row) => Content, isNumber?: boolean }} Column
 */

/** @type {Record<Status, [string, string]>} */
const STATUSES = {
  "caught-up": ["Caught up", "Every event is committed."],
  working: ["Working", "The oldest waiting event is under 30 s old."],
  behind: ["Behind", "Events have been waiting for over 30 s."],
  stalled: ["Stalled", "Events wait and the commit stands still: no member, or one that is stuck or parked."],
  overtaken: ["Overtaken", "Retention has removed events that the group had not read."],
};

/** @type {(tag: string, className: string, ...content: Content[]) => HTMLElement} */
export function element(tag, className, ...content) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...content);
  return node;
}

/**
 * Makes `content` the children of `parent` with the least change, so that focus, scrolling and clicks survive.
 * @type {(parent: Element, content: Node[]) => void}
 */
export function update(parent, content) {
  const shown = [...parent.childNodes];
  content.forEach((node, index) => {
    const old = shown[index];
    if (!old) parent.append(node);
    else if (
      old instanceof Element &&
      node instanceof Element &&
      old.cloneNode().isEqualNode(node.cloneNode())
    ) {
      update(old, [...node.childNodes]);
    } else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  for (const surplus of shown.slice(content.length)) surplus.remove();
}

/** To a stream, or to one of its groups. @type {(stream: string, group?: string) => HTMLElement} */
export function link(stream, group) {
  const place = new URLSearchParams(group === undefined ? { stream } : { stream, group });
  return Object.assign(element("a", "", group ?? stream), { href: `#${place.toString()}` });
}

/** @type {(title: string, aside: string, ...content: Content[]) => HTMLElement} */
export const card = (title, aside, ...content) =>
  element("section", "card", element("h2", "", title, element("small", "", aside)), ...content);

/** @type {(...cards: HTMLElement[]) => HTMLElement} */
export const row = (...cards) => element("div", "row", ...cards);

/** @type {(title: string, value: Content) => HTMLElement} */
export const tile = (title, value) =>
  element("section", "card tile", element("h2", "", title), element("p", "", value));

/** @type {(status: Status) => HTMLElement} */
export function badge(status) {
  const [label, title] = STATUSES[status];
  return Object.assign(element("span", `status ${status}`, label), { title });
}

/** @type {(share: number, className: string) => HTMLElement} */
export function bar(share, className) {
  const filled = element("span", "");
  filled.style.width = `${100 * (share || 0)}%`;
  return element("div", `bar ${className}`, filled);
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {string} ifEmpty
 * @returns {HTMLElement}
 */
export function table(columns, rows, ifEmpty) {
  if (rows.length === 0) return element("p", "empty", ifEmpty);
  /** @type {(tag: string, content: (column: Column<Row>) => Content) => HTMLElement} */
  const line = (tag, content) =>
    element(
      "tr",
      "",
      ...columns.map((column) => element(tag, column.isNumber ? "number" : "", content(column))),
    );
  const body = element("tbody", "", ...rows.map((one) => line("td", (column) => column.cell(one))));
  return element(
    "table",
    "",
    element(
      "thead",
      "",
      line("th", (column) => column.title),
    ),
    body,
  );
}
