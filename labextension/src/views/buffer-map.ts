/** `%inplace`: the verdict on a write, and which bytes of each buffer every alias covers. */
import { type Child, h } from "../dom";
import { bytes, percent } from "../format";
import { icon, type IconName } from "../icons";
import type { BufferMap, Strip } from "../protocol";
import { prose, section, snippet } from "./parts";

type Range = readonly [start: number, end: number];

const VERDICTS = new Map<string, { icon: IconName; tone: string }>([
  ["safe", { icon: "safe", tone: "good" }],
  ["shared", { icon: "warning", tone: "warning" }],
  ["copies", { icon: "copy", tone: "warning" }],
  ["forbidden", { icon: "forbidden", tone: "bad" }],
]);

export function bufferMapView(view: BufferMap): Child {
  const look = VERDICTS.get(view.verdict) ?? { icon: "unknown", tone: "neutral" };
  const reasons = view.reasons.map((reason) => h("li", {}, prose(reason)));
  return [
    h(
      "h3",
      {},
      h("span", `ts-verdict ts-${look.tone}`, icon(look.icon), view.verdict),
      h("code", {}, view.statement),
    ),
    reasons.length > 0 && h("ul", "ts-reasons", reasons),
    view.reusable && h("p", "ts-muted", "Nothing else uses the buffer, so it can be reused."),
    view.strips.map(strip),
    view.fix && section("Instead", snippet(view.fix)),
  ];
}

/** The bytes that lie in both. */
export function intersection(ranges: readonly Range[], others: readonly Range[]): Range[] {
  return ranges
    .flatMap(([start, end]) =>
      others.map(([from, to]): Range => [Math.max(start, from), Math.min(end, to)]),
    )
    .filter(([start, end]) => start < end);
}

function strip({ nbytes, aliases }: Strip): HTMLElement {
  const written = aliases.flatMap((alias) => (alias.written ? alias.ranges : []));
  const spans = (ranges: readonly Range[], tone: string): Child =>
    ranges.map(([start, end]) =>
      h("i", {
        class: `ts-fill-${tone}`,
        title: `bytes ${start} to ${end}`,
        style: { left: percent(start, nbytes), width: percent(end - start, nbytes) },
      }),
    );
  const lanes = aliases.map(({ label, holder, ranges, overlap, written: isWritten }) => {
    // Ranges may be coarser than the bytes, so the kernel's count decides whether any are shared.
    const changes = !isWritten && overlap > 0;
    const outcome = isWritten ? "written" : changes ? `${bytes(overlap)} changed` : "untouched";
    return [
      h("code", { title: `${label}\nheld by ${holder}` }, label),
      h(
        "div",
        "ts-lane",
        spans(ranges, isWritten ? "held" : "other"),
        changes && spans(intersection(ranges, written), "overlap"),
      ),
      h("span", changes ? "ts-changes" : "ts-muted", outcome),
    ];
  });
  const ruler = h("div", "ts-ruler", h("span", {}, "0"), h("span", {}, bytes(nbytes)));
  return h("div", "ts-strip", h("span", "ts-muted", "buffer"), ruler, h("span"), lanes);
}
