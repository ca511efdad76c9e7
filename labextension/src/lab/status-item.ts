/** The active kernel's resident memory in the status bar. */
import { Widget } from "@lumino/widgets";

import { fill, h } from "../dom";
import { bytes } from "../format";
import { icon } from "../icons";
import type { Status } from "./link";

export class StatusItem extends Widget {
  private text = "";

  constructor(open: () => void) {
    const title = "The kernel's resident memory. Click to see who holds it.";
    super({ node: h("button", { class: "ts-status", title, on: { click: open } }) });
    this.hide();
  }

  describe(status: Status | null): void {
    const text = status ? `${bytes(status.resident)}${status.tracking ? ", tracking" : ""}` : "";
    this.setHidden(!status);
    if (text !== this.text) {
      this.text = text;
      fill(this.node, icon("logo"), text);
    }
  }
}
