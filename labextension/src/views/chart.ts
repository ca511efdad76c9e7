/** A level over time. It stretches to any width, so its text is HTML beside the drawing. */
import { area, curveStepAfter, line } from "d3-shape";

import { type Child, h, svg } from "../dom";

/** Both coordinates run from 0 to 1, with `y` upwards. */
export function stepChart(
  description: string,
  points: [x: number, y: number][],
  ticks: [y: number, label: string][],
  overlay: Child,
): HTMLElement {
  const flipped = points.map(([x, y]): [number, number] => [x, 1 - y]);
  const drawing = svg(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": description },
    svg("path", {
      class: "ts-area",
      d: area()
        .y0(1)
        .y1(([, y]) => y)
        .curve(curveStepAfter)(flipped),
    }),
    svg("path", { class: "ts-level", d: line().curve(curveStepAfter)(flipped) }),
  );
  const grid = ticks.map(([y, label]) =>
    h("div", { class: "ts-tick", style: { bottom: `${100 * y}%` } }, h("span", {}, label)),
  );
  return h("div", "ts-chart", grid, drawing, overlay);
}

/** Up to five round values from 0, the last of which is at least `highest`. */
export function roundTicks(highest: number): number[] {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest / 4, 1)));
  const step = [1, 2, 5, 10].map((m) => m * power).find((each) => highest / each <= 4) ?? power;
  return Array.from({ length: Math.max(Math.ceil(highest / step), 1) + 1 }, (_, i) => i * step);
}
