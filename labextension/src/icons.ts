/** Outline icons on a grid of 16. */
import { svg } from "./dom";

const CIRCLE = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13";

export const PATHS = {
  logo: "M1.5 2h4v4h-4zM1.5 10h4v4h-4zM11 4.5h3.5v7H11zM5.5 4c3 0 2.5 3 5.5 3M5.5 12c3 0 2.5-3 5.5-3",
  copy: "M5.5 5.5h8v8h-8zM3 10.5h-.5v-8h8V3",
  check: "M3 8.5l3.5 3.5L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  enlarge: "M9.5 2.5h4v4M13.5 2.5L9 7M6.5 13.5h-4v-4M2.5 13.5L7 9",
  previous: "M10 3L5 8l5 5",
  next: "M6 3l5 5-5 5",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1M13 1.5v3H10",
  cut: "M4 2.5a2 2 0 1 0 0 4a2 2 0 1 0 0-4M4 9.5a2 2 0 1 0 0 4a2 2 0 1 0 0-4M5.6 5.8L14 12.5M5.6 10.2L14 3.5",
  safe: `${CIRCLE}M5 8.2l2.2 2.2L11 6`,
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3.5M8 11.7v.1",
  forbidden: `${CIRCLE}M3.5 3.5l9 9`,
  unknown: `${CIRCLE}M6.2 6.3a1.8 1.8 0 1 1 2.6 1.7c-.6.3-.8.7-.8 1.3M8 11.5v.1`,
};

export type IconName = keyof typeof PATHS;

export function icon(name: IconName): SVGElement {
  const path = svg("path", { d: PATHS[name] });
  return svg("svg", { class: "ts-icon", viewBox: "0 0 16 16", "aria-hidden": true }, path);
}
