/** `%mem`: the process's memory, its holders, a treemap and the findings. */
import type { Context } from "../context";
import { type Child, fill, h } from "../dom";
import { bytes, holderName, percent, plural } from "../format";
import type { Overview } from "../protocol";
import { holderTable } from "./holder-table";
import { findingCards, iconButton, prose, section } from "./parts";
import { treemap } from "./treemap";

export function overviewView(view: Overview, context: Context): Child {
  const { choices } = context;
  const detail = h("div", "ts-detail");
  const holders = holderTable(view, choices, detail, (name) => select(name));

  const showSelected = (): void => {
    const row = view.rows.find((each) => holderName(each) === choices.selected);
    const close = iconButton("close", "Close the graph", () => select(null));
    fill(detail, row && [close, context.ask({ ask: "graph", holder: row.holder })]);
  };
  const select = (name: string | null): void => {
    choices.selected = name === choices.selected ? null : name;
    choices.switchedOff = [];
    choices.expanded.clear();
    context.announce();
    holders.redraw();
    showSelected();
    detail.scrollIntoView({ block: "nearest" });
  };
  const selectTile = (holder: number | null): void => {
    const row = view.rows.find((each) => each.holder === holder);
    select(row ? holderName(row) : null);
  };
  showSelected();

  const more = view.omittedFindings;
  return [
    view.bars.map(memoryBar),
    holders.element,
    view.hint && h("p", "ts-note", prose(view.hint)),
    view.tiles.length > 0 &&
      section(
        `${plural(view.bufferCount, "buffer")}, by who holds them`,
        treemap(view.tiles, selectTile),
      ),
    view.findings.length > 0 &&
      section(
        "Findings",
        h("div", "ts-findings", findingCards(view.findings)),
        more > 0 && h("p", "ts-note", `and ${plural(more, "smaller finding")}`),
      ),
  ];
}

function memoryBar(bar: Overview["bars"][number]): Child {
  const { place, exact, total, buffers, other, free } = bar;
  if (place === "files") {
    return h("p", "ts-note", `${bytes(buffers, exact)} mapped from files, not counted below`);
  }
  const isHost = place === "cpu";
  const isUntouched = bar.untouched ?? (isHost && buffers > total);
  const untouched = isUntouched ? ", some of it untouched or swapped out" : "";
  const parts = [
    { tone: "held", nbytes: buffers, size: bytes(buffers, exact), what: `in buffers${untouched}` },
    { tone: "other", nbytes: other, what: isHost ? "Python and libraries" : "held natively" },
    { tone: "free", nbytes: free, what: "free in the allocator" },
  ].filter(({ nbytes }, index) => nbytes > 0 || index === 0);

  const segments = parts.map(({ tone, nbytes }) =>
    h("i", { class: `ts-fill-${tone}`, style: { width: percent(nbytes, total) } }),
  );
  const legend = parts.map(({ tone, nbytes, size, what }) =>
    h("span", {}, h("i", `ts-fill-${tone}`), h("b", {}, size ?? bytes(nbytes)), ` ${what}`),
  );
  return h(
    "div",
    "ts-memory",
    h("h3", {}, bytes(total), h("small", {}, isHost ? " resident" : ` on ${place}`)),
    h("div", "ts-stack", segments),
    h("div", "ts-legend", legend),
  );
}
