/** What a view is given by the place that shows it: a widget, a saved output, the panel, a page. */
import type { Query } from "./protocol";

/** The reader's choices, which outlive the payload when a live view is redrawn. */
export class Choices {
  /** The holder whose graph is open under an overview. */
  selected: string | null = null;
  switchedOff: string[] = [];
  expanded = new Set<string>();
  search = "";
  sort: { by: "name" | "held" | "frees"; descending: boolean } = { by: "held", descending: true };
  allRows = false;
  cell: number | null = null;
  step: number | null = null;
}

export interface Context {
  choices: Choices;
  /** Call after changing `selected` or `switchedOff`, which a widget passes on to Python. */
  announce(): void;
  /** An element that fills with the answer. */
  ask(query: Query): HTMLElement;
}
