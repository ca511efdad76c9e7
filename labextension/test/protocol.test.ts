import assert from "node:assert/strict";
import { test } from "node:test";

import { readPayload } from "../src/protocol";
import { Requests } from "../src/requests";
// Outputs as version 1 saved them. Users' notebooks have the like, so this file never changes.
import saved from "./saved-v1.json";

function complaint(data: unknown): string {
  const { view } = readPayload(data);
  return view.kind === "error" ? view.message : "";
}

test("every view that version 1 saved can be read", () => {
  for (const [kind, payload] of Object.entries(saved)) {
    assert.equal(readPayload(payload).view.kind, kind, complaint(payload));
  }
});

test("a field from a later release is ignored, and a later version is explained", () => {
  assert.equal(complaint({ ...saved.graph, added: 1 }), "");
  assert.match(complaint({ ...saved.graph, version: 2 }), /newer tensorscope/);
});

test("anything else is an error that says where", () => {
  for (const data of [null, 1, "text", [], {}, { version: 1, view: { kind: "toString" } }]) {
    assert.match(complaint(data), /malformed/);
  }
  const view = { ...saved.overview.view, resident: -1 };
  assert.match(complaint({ ...saved.overview, view }), /at view\.resident/);
});

test("a reply finds its request, and a lost kernel ends the others", async () => {
  const sent: object[] = [];
  const requests = new Requests((message) => sent.push(message));
  const [first, second] = [requests.send({}), requests.send({})];
  requests.receive("nonsense");
  requests.receive({ ...sent[1], payload: "answer" });
  requests.abandon("gone");
  await assert.rejects(first, /gone/);
  assert.equal(await second, "answer");
});
