/** Where boxes and labels go. Sizes are reckoned from the text, so that nothing has to be measured. */
import dagre from "@dagrejs/dagre";

import { place } from "../format";
import type { Arrow, Box, Diagram } from "./diagram";
import { wordsIn, wordsOn } from "./words";

export interface Point {
  x: number;
  y: number;
}

/** `x` and `y` are the centre. */
export interface Rectangle extends Point {
  width: number;
  height: number;
}

export interface Layout {
  width: number;
  height: number;
  downward: boolean;
  boxes: Map<string, Rectangle>;
  /** The place of each arrow's label, and the points that lead it around boxes. */
  arrows: Map<string, { label: Rectangle; bends: Point[] }>;
}

const CHARACTER_WIDTH = 6.7;
const LINE_HEIGHT = 17;
const LONGEST_TITLE = 30;
const BOX_HEIGHT = 42;
const TALLEST_BUFFER = 104;
const CONTROL_WIDTH = 28;
const MARGIN = 14;

/** Several diagrams are laid out as one, so that a box has the same place in each. */
export function layOut(diagrams: Diagram[], downward: boolean): Layout {
  const every = diagrams.flatMap((each) => each.boxes);
  const boxes = new Map(every.map((box) => [box.key, box]));
  const arrows = new Map(diagrams.flatMap((each) => each.arrows).map((a) => [a.key, a]));
  const buffers = every.flatMap((box) => (box.type === "buffer" ? box.buffer : []));
  const largest = Math.max(1, ...buffers.map(({ nbytes }) => nbytes));

  const graph = new dagre.graphlib.Graph({ multigraph: true });
  const extent = { width: 0, height: 0, marginx: MARGIN, marginy: MARGIN };
  const spacing = { nodesep: 14, edgesep: 8, ranksep: downward ? 44 : 52 };
  graph.setGraph(Object.assign(extent, spacing, { rankdir: downward ? "TB" : "LR" }));
  const layout: Layout = { width: 0, height: 0, downward, boxes: new Map(), arrows: new Map() };

  // dagre writes each position into the object that it is given. It gets ids of our own, since
  // a key from a saved file could be "__proto__".
  const ids = new Map([...boxes.keys()].map((key, index) => [key, `box ${index}`]));
  for (const box of boxes.values()) {
    // Holders are all as wide as each other, and so are buffers.
    const peers = box.type === "object" ? [box] : every.filter(({ type }) => type === box.type);
    const width = Math.max(...peers.map(widthOf));
    const rectangle = { x: 0, y: 0, width, height: heightOf(box, largest) };
    layout.boxes.set(box.key, rectangle);
    graph.setNode(ids.get(box.key) ?? "", rectangle);
  }
  const depths = columnsOf(boxes, [...arrows.values()]);
  // Of two orders with as few crossings dagre takes the later, and the first holder belongs on top.
  const routed = [...arrows.values()].reverse().map((arrow, index) => {
    const minlen = Math.max((depths.get(arrow.to) ?? 0) - (depths.get(arrow.from) ?? 0), 1);
    const size = labelSize(arrow, boxes.get(arrow.from));
    const edge = { x: 0, y: 0, ...size, minlen, labelpos: "c", points: [] as Point[] };
    graph.setEdge(ids.get(arrow.from) ?? "", ids.get(arrow.to) ?? "", edge, `arrow ${index}`);
    return { key: arrow.key, edge };
  });
  if (boxes.size > 0) {
    dagre.layout(graph);
  }

  // An arrow runs straight through a column of labels, so that it crosses none of them.
  const [axis, length] = downward ? (["y", "height"] as const) : (["x", "width"] as const);
  const straighten = (bend: Point): Point[] => {
    const labels = routed.filter(({ edge }) => edge[axis] === bend[axis]);
    const reach = Math.max(0, ...labels.map(({ edge }) => edge[length])) / 2;
    return [-reach, reach].map((offset) => ({ ...bend, [axis]: bend[axis] + offset }));
  };
  for (const { key, edge } of routed) {
    layout.arrows.set(key, { label: edge, bends: edge.points.slice(1, -1).flatMap(straighten) });
  }
  return { ...layout, width: extent.width, height: extent.height };
}

/** Holders are in the first column and buffers in the last, whatever lies between. */
function columnsOf(boxes: Map<string, Box>, arrows: Arrow[]): Map<string, number> {
  const depths = new Map<string, number>();
  const depthOf = (key: string): number => {
    if (!depths.has(key)) {
      depths.set(key, 0); // which ends the search around a cycle
      const before = arrows.filter(({ to }) => to === key).map(({ from }) => depthOf(from) + 1);
      depths.set(key, Math.max(0, ...before));
    }
    return depths.get(key) ?? 0;
  };
  const last = Math.max(0, ...[...boxes.keys()].map(depthOf));
  for (const box of boxes.values()) {
    if (box.type === "buffer") {
      depths.set(box.key, last);
    }
  }
  return depths;
}

function textWidth(text: string): number {
  return CHARACTER_WIDTH * Math.min(text.length, LONGEST_TITLE);
}

function widthOf(box: Box): number {
  const { title, detail } = wordsIn(box);
  const site = box.type === "buffer" && box.buffer.site ? place(box.buffer.site) : "";
  const boldness = box.type === "buffer" ? 1.45 : 1.12;
  const controls = box.type === "holder" || box.expands.length > 0 ? CONTROL_WIDTH : 0;
  return Math.max(boldness * textWidth(title), textWidth(detail), textWidth(site)) + controls + 26;
}

function heightOf(box: Box, largest: number): number {
  if (box.type !== "buffer") {
    return BOX_HEIGHT;
  }
  const { nbytes, site } = box.buffer;
  return Math.max(BOX_HEIGHT + (site ? 12 : 0), TALLEST_BUFFER * Math.sqrt(nbytes / largest));
}

function labelSize(arrow: Arrow, from: Box | undefined): { width: number; height: number } {
  const { path, cut } = wordsOn(arrow, from);
  const lines = [path, cut].filter(Boolean).length;
  const width = Math.max(textWidth(path) + 8, cut ? textWidth(cut) + 30 : 0);
  return lines ? { width, height: lines * LINE_HEIGHT + 2 } : { width: 0, height: 0 };
}
