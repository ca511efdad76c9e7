/** What the extension does to a notebook's cells: badges, and the jump to a line. */
import { type Cell, isCodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";

import { bytes } from "../format";
import type { Site } from "../protocol";
import type { Status } from "./link";

function executionCount({ model }: Cell): number | null {
  return isCodeCellModel(model) ? model.executionCount : null;
}

/** Counts start again with each kernel, so a cell's id decides wherever the kernel knows it. */
function cellsByCount({ content }: NotebookPanel, status: Status | null): Map<number, Cell> {
  const cells = new Map(content.widgets.map((cell) => [executionCount(cell) ?? 0, cell]));
  const byId = new Map(content.widgets.map((cell) => [cell.model.id, cell]));
  for (const [count, id] of status?.cellIds ?? []) {
    const cell = byId.get(id);
    if (cell) {
      cells.set(count, cell);
    } else {
      cells.delete(count);
    }
  }
  return cells;
}

export function showBadges(notebook: NotebookPanel, status: Status | null): void {
  const cells = cellsByCount(notebook, status);
  // A cell that has run again is described by its latest run, even if that allocated nothing.
  const latest = new Map(status?.cellIds.map(([count, id]) => [id, count]));
  const badges = new Map<Cell, string>();
  for (const [count, kept, peak] of status?.usage ?? []) {
    const cell = cells.get(count);
    if (cell && peak > 0 && (latest.get(cell.model.id) ?? count) === count) {
      badges.set(cell, `kept ${bytes(kept)} · peak ${bytes(peak)}`);
    }
  }
  for (const cell of notebook.content.widgets) {
    const badge = badges.get(cell);
    cell.toggleClass("ts-has-badge", badge !== undefined);
    cell.node.style.setProperty("--ts-badge", badge === undefined ? null : `"${badge}"`);
  }
}

/** Resolves to whether the cell is still in the notebook. */
export async function reveal(notebook: NotebookPanel, status: Status | null, site: Site) {
  const { content } = notebook;
  const cell = site.cell ? cellsByCount(notebook, status).get(site.cell) : undefined;
  if (!cell) {
    return false;
  }
  content.deselectAll();
  content.activeCellIndex = content.widgets.indexOf(cell);
  cell.inputHidden = false;
  await content.scrollToCell(cell, "smart");
  await cell.ready;
  content.mode = "edit";
  if (cell.editor) {
    const line = Math.min(Math.max(site.line ?? 1, 1), cell.editor.lineCount) - 1;
    cell.editor.focus();
    cell.editor.setCursorPosition({ line, column: 0 });
  }
  return true;
}
