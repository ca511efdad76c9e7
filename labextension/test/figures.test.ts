import assert from "node:assert/strict";
import { test } from "node:test";

import { bytes, shorten } from "../src/format";
import { intersection } from "../src/views/buffer-map";
import { roundTicks } from "../src/views/chart";
import { remedyOf } from "../src/views/holder-table";
import { timeScale } from "../src/views/timeline";

test("sizes read as the kernel writes them", () => {
  const sizes = [0, 999, 1000, 12_345, 999_499, 999_500, 1.31e9].map((each) => bytes(each));
  assert.deepEqual(sizes, ["0 B", "999 B", "1 kB", "12.3 kB", "999 kB", "1 MB", "1.31 GB"]);
  assert.equal(bytes(2e6, false), "at least 2 MB");
});

test("a long path keeps both ends, and no character is split", () => {
  assert.equal(shorten("model.encoder.layers[3].weight", 18), "model…[3].weight");
  assert.equal(shorten("😀".repeat(9), 3), "😀…😀");
});

test("ticks are round and cover the highest value", () => {
  assert.deepEqual([0, 3, 9, 609e6].map(roundTicks), [
    [0, 1],
    [0, 1, 2, 3],
    [0, 5, 10],
    [0, 2e8, 4e8, 6e8, 8e8],
  ]);
});

test("a long cell is no wider than a short one", () => {
  const cell = { cell: 1, allocated: 0, freed: 0, kept: 0, peak: 0, peakLines: [] };
  const cells = [
    { ...cell, start: 0, end: 1 },
    { ...cell, start: 2, end: 1002 },
  ];
  assert.deepEqual(
    [0, 1, 1.5, 502, 1002].map(timeScale({ cells, points: [] })),
    [0, 0.5, 0.5, 0.75, 1],
  );
});

test("ranges that only touch do not overlap", () => {
  assert.deepEqual(
    intersection(
      [
        [0, 8],
        [16, 24],
      ],
      [[8, 20]],
    ),
    [[16, 20]],
  );
});

test("code and advice are told apart by the kernel, or by their look in older outputs", () => {
  const row = { holder: 0, name: "d", kind: "variable", held: 1, frees: 1, exact: true, why: "" };
  const fix = "d['my key'] = d['my key'].copy()";
  assert.deepEqual(remedyOf({ ...row, fix, advice: "" }), { fix, advice: "" });
  assert.deepEqual(remedyOf({ ...row, fix: "del d" }), { fix: "del d", advice: "" });
  assert.deepEqual(remedyOf({ ...row, fix: "keep a copy" }), { fix: "", advice: "keep a copy" });
});
