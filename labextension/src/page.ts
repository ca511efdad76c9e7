/** The views in a file of their own. tensorscope/browser/standalone.py writes it. */
import { Viewer } from "./mount";
import { failure, type Query } from "./protocol";

const { payload, answers } = JSON.parse(document.getElementById("data")?.textContent ?? "") as {
  payload: unknown;
  answers: [Query, unknown][];
};
const known = new Map(answers.map(([query, answer]) => [JSON.stringify(query), answer]));

new Viewer(document.getElementById("view") ?? document.body, {
  ask: (query) =>
    Promise.resolve(
      known.get(JSON.stringify(query)) ?? failure("A saved page cannot answer that; a kernel can."),
    ),
}).show(payload);
