import assert from "node:assert/strict";
import { test } from "node:test";

import { type Diagram, diagramOf, freedBytes } from "../src/graph/diagram";
import { layOut } from "../src/graph/layout";
import type { Link, Ownership, Route } from "../src/protocol";

function route(holder: string, blocks: number[], through: string[], parts: Route[] = []): Route {
  const link = (to: string | null): Link => ({ to, label: to ?? "", style: "owning", cut: null });
  return { holder, blocks, links: [...through, null].map(link), parts };
}

/** `batches` holds three buffers and `first` one of them. `peek` borrows it. */
function example(): Ownership {
  const borrow = route("peek", [0], []);
  borrow.links.forEach((link) => (link.style = "borrowed"));
  const parts = [route("batches", [0], ["list", "one"]), route("batches", [1], ["list", "rest"])];
  const object = {
    node: 1,
    type: "T",
    detail: "",
    role: "tensor",
    refcount: 1,
    target: false,
  } as const;
  const block = { exact: true, place: "cpu", site: null };
  return {
    holders: ["batches", "first", "peek"].map((name) => ({
      key: name,
      name,
      kind: "variable",
      holds: true,
    })),
    objects: Object.entries({ list: 1, all: 3, one: 1, rest: 2 }).map(([key, count]) => ({
      ...object,
      key,
      count,
    })),
    blocks: [
      { ...block, key: "large", count: 1, nbytes: 900 },
      { ...block, key: "small", count: 2, nbytes: 20 },
    ],
    routes: [
      route("batches", [0, 1], ["list", "all"], parts),
      route("first", [0], ["one"]),
      borrow,
    ],
    merged: false,
  };
}

const keys = (diagram: Diagram, alive = true) =>
  diagram.boxes.flatMap((box) => (box.alive === alive ? box.key : [])).sort();

test("a buffer is freed only when all of its owners are off", () => {
  const freed = (...off: string[]) => freedBytes(example(), off);
  assert.deepEqual(
    [freed(), freed("first"), freed("batches"), freed("batches", "first")],
    [0, 0, 20, 920],
  );
});

test("what only a switched-off holder reaches is gone", () => {
  assert.deepEqual(keys(diagramOf(example(), ["batches"]), false), [
    "all",
    "batches",
    "list",
    "small",
  ]);
});

test("blocks that no visible route tells apart share a box until their group expands", () => {
  const graph = example();
  graph.routes.splice(1);
  const collapsed = diagramOf(graph);
  const sizes = ({ boxes }: Diagram) =>
    boxes.flatMap((box) => (box.type === "buffer" ? box.buffer.nbytes : []));
  assert.deepEqual(sizes(collapsed), [920]);
  const expanded = diagramOf(
    graph,
    [],
    new Set(collapsed.boxes.find(({ key }) => key === "all")?.expands),
  );
  assert.deepEqual(sizes(expanded), [900, 20]);
  assert.ok(!keys(expanded).includes("all"));
});

test("holders come first, buffers last and larger, and no boxes overlap", () => {
  const { boxes } = layOut([diagramOf(example())], false);
  const [first, batches, one, large, small] = ["first", "batches", "one", "large", "small"].map(
    (key) => boxes.get(key) ?? assert.fail(key),
  );
  assert.ok(first && batches && one && large && small);
  assert.ok(first.x === batches.x && first.x < one.x && one.x < large.x && large.x === small.x);
  assert.ok(large.height > small.height);
  for (const a of boxes.values()) {
    for (const b of boxes.values()) {
      const isApart =
        Math.abs(a.x - b.x) >= (a.width + b.width) / 2 ||
        Math.abs(a.y - b.y) >= (a.height + b.height) / 2;
      assert.ok(a === b || isApart);
    }
  }
});

test("objects that refer to each other can be laid out", () => {
  const graph = example();
  graph.routes = [route("batches", [0], ["list", "one"]), route("first", [1], ["one", "list"])];
  assert.ok(Number.isFinite(layOut([diagramOf(graph)], true).width));
});
