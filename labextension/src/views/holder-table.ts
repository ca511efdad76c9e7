/** The overview's table of holders, which can be sorted and searched. */
import type { Choices } from "../context";
import { type Child, classes, fill, h } from "../dom";
import { holderName, plural } from "../format";
import type { Overview } from "../protocol";
import { holderLabel, meter, prose, row, siteLink, snippet } from "./parts";

type Row = Overview["rows"][number];

// Outputs that were saved without `advice` have either code or words in `fix`.
const CODE = /^(%|del |import |for \w+ in )|^\S+ = |^\S+\(.*\);?$/;

export function remedyOf({ fix, advice }: Row): { fix: string; advice: string } {
  return advice !== undefined || CODE.test(fix)
    ? { fix, advice: advice ?? "" }
    : { fix: "", advice: fix };
}

export function matchingRows(rows: Row[], { search, sort }: Choices): Row[] {
  const words = search.toLowerCase().split(/\s+/);
  const matches = (each: Row): boolean => {
    const text = `${each.kind} ${each.name} ${each.why}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const compare = (a: Row, b: Row): number =>
    sort.by === "name" ? a.name.localeCompare(b.name) : a[sort.by] - b[sort.by];
  return rows.filter(matches).sort((a, b) => (sort.descending ? compare(b, a) : compare(a, b)));
}

/** `detail` is shown beneath the selected row. */
export function holderTable(
  view: Overview,
  choices: Choices,
  detail: HTMLElement,
  select: (name: string) => void,
) {
  const largest = Math.max(0, ...view.rows.map(({ held }) => held));
  const body = h("div");

  const heading = (title: string, by: Choices["sort"]["by"]): Child => {
    const { descending } = choices.sort;
    const isActive = choices.sort.by === by;
    const click = (): void => {
      choices.sort = { by, descending: isActive ? !descending : by !== "name" };
      redraw();
    };
    const order = isActive ? (descending ? "descending" : "ascending") : undefined;
    const button = h("button", { "data-key": `sort ${by}`, on: { click } }, title);
    return h("th", { scope: "col", "aria-sort": order }, button);
  };

  const line = (each: Row): Child => {
    const name = holderName(each);
    const isSelected = name === choices.selected;
    const options = { title: `Show who holds what ${name} holds`, "aria-expanded": isSelected };
    const { fix, advice } = remedyOf(each);
    const element = row(
      h("button", { ...options, "data-key": name }, holderLabel(each)),
      meter(
        each.held,
        largest,
        "held",
        each.estimated ? "about" : each.exact ? "exact" : "at least",
      ),
      meter(each.frees, largest, "frees", each.estimated && each.frees > 0 ? "about" : "exact"),
      h(
        "div",
        "ts-why",
        h(
          "span",
          "ts-muted",
          prose(each.why),
          each.site && [", allocated in ", siteLink(each.site)],
        ),
        fix && snippet(fix),
        advice && h("em", {}, advice),
      ),
    );
    element.className = classes("ts-holder ts-clickable", { "ts-selected": isSelected });
    element.addEventListener("click", ({ target }) => {
      if (!(target instanceof Element && target.closest(".ts-snippet, .ts-link"))) {
        select(name);
      }
    });
    return [element, isSelected && h("tr", {}, h("td", { colspan: 4 }, detail))];
  };

  const showAll = (): void => {
    choices.allRows = true;
    redraw();
  };

  const redraw = (): void => {
    const rows = matchingRows(view.rows, choices);
    const shown = rows.filter(
      (each, index) =>
        choices.allRows || index < view.shownRows || holderName(each) === choices.selected,
    );
    const hidden = rows.length - shown.length;
    const titles = [heading("Holder", "name"), heading("Held", "held"), heading("Frees", "frees")];
    const head = h("thead", {}, h("tr", "ts-holder", titles, h("th", { scope: "col" }, "Why")));
    fill(
      body,
      h("table", "ts-table ts-holders", head, h("tbody", {}, shown.map(line))),
      rows.length === 0 &&
        h("p", "ts-note", choices.search ? "No holder matches." : "No variable holds a buffer."),
      hidden > 0
        ? h("button", { class: "ts-link ts-more", on: { click: showAll } }, `Show ${hidden} more`)
        : view.omittedRows > 0 &&
            h("p", "ts-note", `and ${plural(view.omittedRows, "smaller holder")}`),
    );
  };

  const search = h("input", {
    type: "search",
    placeholder: "Search holders",
    value: choices.search,
    "aria-label": "Search holders",
    "data-key": "search",
  });
  search.addEventListener("input", () => {
    choices.search = search.value;
    redraw();
  });
  redraw();
  const header = h("header", {}, h("h4", {}, "Holders"), search);
  return { element: h("section", "ts-section", header, body), redraw };
}
