// What every view is made of. Strings only ever become text nodes, never markup.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);

const ROW_HEIGHT = 24; // As `.row` in page.css.
const MOST_HEIGHT = 8e6; // Browsers limit an element's height; longer lists scroll faster.

/** `make("p.faint", "text", node)` is a paragraph of the class `faint` with those children. */
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
}

function button(text, onclick) {
  return Object.assign(make("button", text), { onclick });
}

function facts(byName) {
  const known = Object.entries(byName).filter(([, fact]) => fact !== null && fact !== "");
  return make(
    "dl",
    known.flatMap(([name, fact]) => [make("dt", name), make("dd", fact)]),
  );
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const greatest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const shortType = (type) => type.replace(/^tensor<(.*)>$/, "$1");

function amount(number, unit = "") {
  const [base, mark] = unit === "B" ? [1024, "i"] : [1000, ""];
  const power = Math.min(5, Math.floor(Math.log2(Math.max(number, 1)) / Math.log2(base)));
  const prefix = power ? (mark ? "KMGTP" : "kMGTP")[power - 1] + mark : "";
  return `${Number((number / base ** power).toFixed(1))} ${prefix}${unit}`.trim();
}

function duration(seconds) {
  return seconds >= 1e-3 ? `${(seconds * 1e3).toFixed(2)} ms` : `${(seconds * 1e6).toFixed(1)} µs`;
}

/** The line that a place's own line was generated from, if that is known. */
const usersLine = (place) => report.places[report.places[place].origin ?? place];

function where(place) {
  if (place === null) return "";
  const { file, line } = usersLine(place);
  const name = file.split(/[\\/]/).pop();
  return name === report.title ? `line ${line}` : `${name}:${line}`;
}

function quote(place) {
  if (place === null) return null;
  const { file, line, text } = usersLine(place);
  const element = make("div.source", make("span", where(place)), make("code", text));
  return Object.assign(element, { title: `${file}:${line}\n${text}` });
}

/**
 * A table that can be searched and sorted, and has elements only for the rows in sight.
 * A column has a `heading`, a `width`, the `text` of an item and, if it is one, its `number`.
 */
class List {
  constructor(items, columns, onchoose = () => {}) {
    Object.assign(this, { items, columns, onchoose, chosen: null, sorting: null });
    this.input = Object.assign(make("input"), { type: "search", placeholder: "Search" });
    this.count = make("span.faint");
    this.rows = make("div.rows");
    this.scroller = Object.assign(make("div.scroller", this.rows), { tabIndex: 0 });
    const search = make("div.search", this.input, this.count);
    const headings = make(
      "div.row.headings",
      columns.map((column) => this.heading(column)),
    );
    this.element = make("section.list", search, headings, this.scroller);
    this.element.style.setProperty("--columns", columns.map((column) => column.width).join(" "));
    this.input.oninput = () => this.filter();
    this.scroller.onscroll = () => this.draw();
    this.element.onkeydown = (event) => this.step(event);
    new ResizeObserver(() => this.draw()).observe(this.scroller);
    this.filter();
  }

  heading(column) {
    const element = button(column.heading, () => {
      this.sorting = this.sorting === column ? null : column;
      this.filter();
    });
    element.classList.toggle("number", Boolean(column.number));
    return element;
  }

  /** Shows the items that hold every word of the search. */
  filter() {
    const words = this.input.value.toLowerCase().split(" ").filter(Boolean);
    const rowText = (item) => this.columns.map((column) => column.text(item)).join(" ");
    if (words.length) this.texts ??= this.items.map((item) => rowText(item).toLowerCase());
    const matches = (index) => words.every((word) => this.texts[index].includes(word));
    this.shown = [...this.items.keys()].filter(matches);
    if (this.sorting) this.shown.sort((a, b) => this.compare(this.items[a], this.items[b]));
    this.count.textContent = `${this.shown.length} of ${this.items.length}`;
    this.rows.style.height = `${Math.min(MOST_HEIGHT, this.shown.length * ROW_HEIGHT)}px`;
    this.scroller.scrollTop = 0;
    this.draw();
  }

  compare(a, b) {
    const { number, text } = this.sorting;
    return number ? number(b) - number(a) : text(a).localeCompare(text(b));
  }

  draw() {
    const { scrollTop, clientHeight } = this.scroller;
    const room = this.rows.offsetHeight - clientHeight;
    const speed = room > 0 ? (this.shown.length * ROW_HEIGHT - clientHeight) / room : 1;
    const first = Math.max(0, Math.floor((scrollTop * speed) / ROW_HEIGHT));
    const inSight = this.shown.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 1);
    const top = first * ROW_HEIGHT - scrollTop * (speed - 1);
    this.rows.replaceChildren(...inSight.map((index, n) => this.row(index, top + n * ROW_HEIGHT)));
  }

  row(index, top) {
    const cells = this.columns.map((column) => {
      const cell = make(column.number ? "span.number" : "span", column.text(this.items[index]));
      cell.classList.add(column.tone?.(this.items[index]) || "plain");
      return Object.assign(cell, { title: cell.textContent });
    });
    const row = make(index === this.chosen ? "div.row.chosen" : "div.row", cells);
    row.style.top = `${top}px`;
    row.onclick = () => this.choose(index);
    return row;
  }

  choose(index) {
    this.chosen = index;
    this.rows.querySelector(".chosen")?.classList.remove("chosen");
    this.onchoose(this.items[index], index);
    if (window.getSelection().isCollapsed) this.draw(); // Drawing would drop selected text.
  }

  /** Chooses an item and scrolls to it, even if the search hides it. */
  reveal(index) {
    if (!this.shown.includes(index)) {
      this.input.value = "";
      this.filter();
    }
    const top = this.shown.indexOf(index) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.scroller;
    if (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight) {
      this.scroller.scrollTop = top - clientHeight / 2;
    }
    this.choose(index);
  }

  step(event) {
    const change = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = this.shown[this.shown.indexOf(this.chosen) + change];
    if (next === undefined) return;
    event.preventDefault();
    this.reveal(next);
  }
}

/** A view that has a list, and beside it the `details` of the chosen item. */
function listView(items, columns, details, first = 0) {
  const pane = make("aside.details");
  const list = new List(items, columns, (item, index) => {
    pane.replaceChildren(...details(item, index).flat().filter(Boolean));
    pane.scrollTop = 0;
  });
  return { elements: [list.element, pane], list, first };
}

const sheetView = (...children) => ({ elements: [make("section.sheet", ...children)] });
