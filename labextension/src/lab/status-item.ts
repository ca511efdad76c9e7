/** The active kernel's resident memory in the status bar. */
import { Widget } from "@lumino/widgets";

import { fill, h } from "../dom";
import { icon } from "../icons";
import type { WatchedNotebook } from "./watched";

export class StatusItem extends Widget {
  private text = "";

  constructor(open: () => void) {
    const title = "The kernel's resident memory, and its limit. Click to see who holds it.";
    super({ node: h("button", { class: "ts-status", title, on: { click: open } }) });
    this.hide();
  }

  describe(notebook: WatchedNotebook | null): void {
    const figure = notebook?.pulse.text ?? "";
    const text = figure + (notebook?.link.status?.tracking ? ", tracking" : "");
    this.setHidden(!figure);
    this.toggleClass("ts-stale", !!notebook?.link.isBusy && !notebook.pulse.isLive);
    if (text !== this.text) {
      this.text = text;
      fill(this.node, icon("logo"), text);
    }
  }
}
