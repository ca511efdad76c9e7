/** What is written in boxes and on arrows. The layout makes room for it, and the drawing shows it. */
import { bytes, count, plural, shorten } from "../format";
import type { Arrow, Box } from "./diagram";

const LONGEST_LABEL = 30;

const HOLDERS = new Map([
  ["out", "output history"],
  ["traceback", "last exception"],
  ["cycle", "unreachable"],
  ["native", "extension code"],
  ["others", "holders"],
]);
const PLACES = new Map([
  ["objects", "Python objects"],
  ["file", "mapped file"],
  ["native", "native memory"],
]);

export function wordsIn(box: Box): { title: string; detail: string } {
  switch (box.type) {
    case "holder":
      return { title: box.holder.name, detail: HOLDERS.get(box.holder.kind) ?? box.holder.kind };
    case "object": {
      const { type, detail, role, count: many } = box.object;
      const times = many === null ? "many" : count(many);
      return { title: many === 1 || role === "bundle" ? type : `${times} × ${type}`, detail };
    }
    case "buffer": {
      const { nbytes, exact, place, count: many } = box.buffer;
      const detail = many === 1 ? `${place} buffer` : plural(many, `${place} buffer`);
      const title = place === "native" ? `about ${bytes(nbytes)}` : bytes(nbytes, exact);
      return { title, detail: PLACES.get(place) ?? detail };
    }
  }
}

/** An arrow's path, unless that only repeats its holder's name, and how to cut it. */
export function wordsOn(arrow: Arrow, from: Box | undefined): { path: string; cut: string } {
  const repeatsName = from?.type === "holder" && arrow.label === from.holder.name;
  const cut = arrow.cut ?? "";
  return {
    path: repeatsName ? "" : shorten(arrow.label, LONGEST_LABEL),
    cut: cut.length > LONGEST_LABEL ? "cut here" : cut,
  };
}
