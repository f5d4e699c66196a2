// A suite's table of cases. Only the rows in view exist, so its length costs nothing.

const ROW_HEIGHT = 30;
const SPARE_ROWS = 10; // drawn above and below the view
const FILTERS = ["violated", "broken", "crashed", "worse", "unmeasured", "failing", "partial", "better", "quarantined"];

class Explorer {
  constructor(section) {
    this.section = section;
    this.data = JSON.parse(section.querySelector("script").textContent);
    this.rows = this.data.rows.map(([id, slice, status, quarantined, scores], rank) => ({
      id, slice, status, quarantined, scores, rank, detail: this.data.details[rank],
    }));
    this.status = this.order = this.selected = null;
    this.columns = this.defineColumns();
    this.build();
    this.refresh();
  }

  defineColumns() {
    const { graders } = this.data;
    const changed = (index) => this.rows.some(({ scores }) => (scores[2 * index + 1] ?? scores[2 * index]) !== scores[2 * index]);
    const longest = (read) => this.rows.reduce((most, row) => Math.max(most, read(row)?.length ?? 0), 0);
    const fitted = (read) => `${Math.min(Math.max(longest(read) * 7.6 + 6, 56), 220)}px`;
    const text = (style, read) => ({ key: read, cell: (row) => h(style, null, visible(read(row) ?? "")) });
    return [
      { title: "Status", width: "100px", key: (row) => row.rank, cell: (row) => h(`.status.${row.status}`, null, row.status) },
      { title: "Case", width: fitted((row) => row.id), ...text(".id", (row) => row.id) },
      longest((row) => row.slice) && { title: "Slice", width: fitted((row) => row.slice), ...text("", (row) => row.slice) },
      ...graders.map(([title, bounds], index) => ({
        title, style: ".score", width: `${Math.max(changed(index) ? 112 : 60, Math.min(title.length * 7 + 28, 150))}px`,
        key: (row) => row.scores[2 * index] ?? Infinity,
        cell: (row) => scoreCell(row.scores[2 * index], row.scores[2 * index + 1], bounds),
      })),
      { title: "Input", width: "minmax(0, 1.2fr)", ...text("", (row) => row.detail?.input?.slice(0, 200)) },
      { title: "Why", width: "minmax(0, 1fr)", ...text(".note", (row) => this.worstReason(row)) },
    ].filter(Boolean);
  }

  worstReason(row) {
    const worst = row.detail?.now?.[0];
    const short = worst?.scores?.find(([name, value]) => !["pass", "skipped"].includes(scoreTone(this.data, name, value)));
    const reason = worst?.failure?.[0] ?? short?.[2] ?? "";
    return `${row.quarantined ? "Quarantined. " : ""}${reason.slice(0, 200)}`;
  }

  build() {
    const refresh = () => this.refresh();
    const slices = [...new Set(this.rows.map((row) => row.slice))].filter((slice) => slice != null).sort();
    this.search = h("input.control", { type: "search", placeholder: "Search cases and answers", "aria-label": "Search cases", oninput: refresh });
    this.slice = h("select.control", { "aria-label": "Slice", onchange: refresh },
      h("option", { value: "" }, "All slices"), slices.map((slice) => h("option", { value: visible(slice) }, visible(slice))));
    this.chips = h(".chips", { role: "group", "aria-label": "Status" });
    this.tally = h("output");
    this.heading = h(".row.heading", { role: "row" }, this.columns.map((column) =>
      h(column.style ?? "", { role: "columnheader" },
        h("button.quiet", { type: "button", title: column.title, onclick: () => this.sortBy(column) }, column.title))));
    this.body = h(".rows", { role: "rowgroup" });
    this.scroller = h(".scroller", { role: "grid", tabindex: 0, "aria-label": "Cases", onscroll: () => this.draw() }, this.heading, this.body);
    this.scroller.style.setProperty("--columns", this.columns.map((column) => column.width).join(" "));
    const least = this.columns.reduce((sum, column) => sum + 16 + (parseFloat(column.width) || 160), 36);
    this.scroller.style.setProperty("--least", `${least}px`);
    this.detail = h(".detail");
    const toolbar = h(".toolbar", null, this.search, slices.length && this.slice, this.chips, this.tally);
    fill(this.section.querySelector(".explorer"), toolbar, this.scroller, this.detail);
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  sortBy(column) {
    this.order = { column, sign: this.order?.column === column ? -this.order.sign : 1 };
    [...this.heading.children].forEach((cell, index) => {
      if (this.columns[index] === column) cell.setAttribute("aria-sort", this.order.sign > 0 ? "ascending" : "descending");
      else cell.removeAttribute("aria-sort");
    });
    this.refresh();
  }

  // Clear the filters, then show one slice or one case.
  reveal({ slice = "", case: id }) {
    this.search.value = "";
    this.slice.value = slice;
    this.status = null;
    this.refresh();
    const row = this.rows.find((row) => visible(row.id) === id);
    if (row) this.select(row);
    this.section.scrollIntoView();
    this.scroller.focus({ preventScroll: true });
  }

  refresh() {
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const slice = this.slice.value;
    const found = this.rows.filter((row) =>
      (!slice || visible(row.slice ?? "") === slice) && words.every((word) => searchable(row).includes(word)));
    const has = (status) => (row) => !status || row.status === status || (status === "quarantined" && row.quarantined);
    fill(this.chips, [null, ...FILTERS].map((status) => {
      const matching = found.filter(has(status)).length;
      const onclick = () => {
        this.status = status;
        this.refresh();
        this.chips.querySelector("[aria-pressed=true]").focus();
      };
      return (matching || !status || status === this.status) && h("button.chip",
        { type: "button", "aria-pressed": status === this.status, onclick }, status ?? "all", " ", h("small", null, count(matching)));
    }));
    this.shown = found.filter(has(this.status));
    if (this.order) {
      const { column: { key }, sign } = this.order;
      const keyed = this.shown.map((row) => [key(row) ?? "", row]);
      this.shown = keyed.sort(([a], [b]) => sign * ((a > b) - (a < b))).map(([, row]) => row);
    }
    const partly = words.length && this.data.details.length < this.rows.length;
    this.tally.textContent = partly ? `Text searched in the worst ${count(this.data.details.length)}` : "";
    this.body.style.height = `${this.shown.length * ROW_HEIGHT}px`;
    this.scroller.setAttribute("aria-rowcount", this.shown.length + 1);
    this.scroller.scrollTop = 0;
    this.select(this.shown[0]);
  }

  draw() {
    const first = Math.max(Math.floor(this.scroller.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const inView = Math.ceil(this.scroller.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    fill(this.body, this.shown.slice(first, first + inView).map((row, offset) => {
      const cells = this.columns.map((column) => column.cell(row));
      cells.forEach((cell) => cell.setAttribute("role", "gridcell"));
      return h(".row", {
        role: "row", id: `${this.section.id}-${row.rank}`, style: `top: ${(first + offset) * ROW_HEIGHT}px`,
        "aria-rowindex": first + offset + 2, "aria-selected": row === this.selected, onclick: () => this.select(row),
      }, cells);
    }));
  }

  move(steps) {
    const place = Math.min(Math.max(this.shown.indexOf(this.selected) + steps, 0), this.shown.length - 1);
    this.select(this.shown[place]);
  }

  async select(row) {
    this.selected = row;
    if (row) {
      const top = this.shown.indexOf(row) * ROW_HEIGHT, { scroller } = this;
      scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, top + 2 * ROW_HEIGHT - scroller.clientHeight), top);
      scroller.setAttribute("aria-activedescendant", `${this.section.id}-${row.rank}`);
    }
    this.draw();
    if (!row) return fill(this.detail, h("p.empty", null, "No case matches."));
    const detail = row.detail ?? (await this.fetchDetail(row));
    if (row === this.selected) fill(this.detail, caseDetail(this.data, row, detail));
  }

  async fetchDetail(row) {
    if (!("served" in document.body.dataset)) return null;
    const query = new URLSearchParams(location.search);
    query.set("suite", this.data.suite);
    query.set("case", row.id);
    return fetch(`${location.pathname}?${query}`).then((reply) => (reply.ok ? reply.json() : null), () => null);
  }
}

function scoreCell(now, before, bounds) {
  if (now == null) return h(".score.note", null, "–");
  const [was, is] = [before ?? now, now].map((value) => showScore(value, bounds));
  if (was === is) return h(now >= bounds[1] ? ".score.note" : ".score", null, is);
  return h(`.score.${now < before ? "fail" : "pass"}`, null, h("s", null, `${was} → `), h("b", null, is));
}

function searchable(row) {
  const texts = (value) => (typeof value === "string" ? [value] : Object.values(value ?? {}).flatMap(texts));
  return (row.searchable ??= texts([row.id, row.slice, row.detail]).join("\n").toLowerCase());
}
