/** `%mem`: the process's memory, its holders, a treemap and the findings. */
import type { Context } from "../context";
import { type Child, fill, h } from "../dom";
import { holderName, plural } from "../format";
import type { Overview } from "../protocol";
import { holderTable } from "./holder-table";
import { memoryBar } from "./memory-bar";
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
    view.bars.map((bar) => memoryBar(bar, view.books)),
    view.children && h("p", "ts-note", prose(view.children)),
    view.room && h("p", "ts-note ts-room", view.room),
    holders.element,
    view.unmeasured && h("p", "ts-note", prose(view.unmeasured)),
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
