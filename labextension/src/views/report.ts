/** A result that has no view of its own. */
import { type Child, h } from "../dom";
import type { Report } from "../protocol";
import { row, snippet, table } from "./parts";

export function reportView({ blocks }: Report): Child {
  return blocks.map((block) => {
    switch (block.type) {
      case "break":
        return null;
      case "listing":
        return snippet(block.code);
      case "paragraph":
        return h(
          "p",
          {},
          block.spans.map(({ text, style }) => styled(text, style)),
        );
      case "table": {
        const { columns, header, rows } = block;
        const cells = (texts: string[]) => texts.map((text, i) => styled(text, columns[i]?.style));
        const titles = header ? columns.map(({ title }) => title) : null;
        const lines = rows.map((texts) => row(...cells(texts)));
        return table("", titles, lines);
      }
    }
  });
}

function styled(text: string, style: string | undefined): Child {
  switch (style) {
    case "code":
    case "name":
      return h("code", {}, text);
    case "strong":
      return h("strong", {}, text);
    case "muted":
      return h("span", "ts-muted", text);
    default:
      return text;
  }
}
