/** `%refs`: an object's reference count, each reference by name, and the count's history. */
import { type Child, h } from "../dom";
import { count, percent, plural } from "../format";
import type { Counters } from "../protocol";
import { roundTicks, stepChart } from "./chart";
import { holderLabel, row, section, siteLink, table } from "./parts";

export function countersView(view: Counters): Child {
  const rows = view.referrers.map((each) =>
    row(
      holderLabel(each),
      h("code", {}, each.path),
      h("span", "ts-muted", each.through, each.inferred && " (inferred)"),
    ),
  );
  if (view.omittedReferrers > 0) {
    rows.push(row("", `and ${count(view.omittedReferrers)} more`, ""));
  }
  if (view.unexplained > 0) {
    const native = holderLabel({ name: "native", kind: "native" });
    rows.push(row(native, `${count(view.unexplained)} that no visible object accounts for`, ""));
  }
  const figures: [string, number][] = [
    [view.refcount === 1 ? "Python reference" : "Python references", view.refcount],
    ...view.nativeCounts,
  ];
  return [
    h("h3", {}, h("code", {}, view.target), h("small", {}, ` ${view.description}`)),
    h(
      "div",
      "ts-figures",
      figures.map(([name, value]) => h("div", {}, h("b", {}, count(value)), name)),
    ),
    rows.length > 0 && table("ts-referrers", ["Holder", "Reference", "From"], rows),
    view.history.length > 0 && section("The buffer's count over time", history(view.history)),
  ];
}

function history(events: Counters["history"]): Child {
  const ticks = roundTicks(Math.max(...events.map((event) => event.count)));
  const top = ticks.at(-1) ?? 1;
  const points = events.map((event, i): [number, number] => [i / events.length, event.count / top]);
  const marks = events.map((event, index) =>
    h("i", {
      class: "ts-mark",
      title: `${index + 1}. ${event.what}: ${event.count}`,
      style: { left: percent(index, events.length), bottom: percent(event.count, top) },
    }),
  );
  const chart = stepChart(
    `The count over ${plural(events.length, "event")}`,
    [...points, [1, points.at(-1)?.[1] ?? 0]],
    ticks.map((tick) => [tick / top, count(tick)]),
    marks,
  );
  const rows = events.map(({ what, count: value, site, thread, gil }, index) =>
    row(
      h("span", "ts-muted", count(index + 1)),
      what,
      h("b", {}, count(value)),
      site && siteLink(site),
      h("span", "ts-muted", thread, !gil && ", without the GIL"),
    ),
  );
  const list = table("ts-events", ["", "Event", "Count", "Where", "Thread"], rows);
  return [chart, h("div", { class: "ts-scroll", tabindex: 0 }, list)];
}
