/** All that the extension keeps for one notebook. */
import type { NotebookPanel } from "@jupyterlab/notebook";

import { KernelLink } from "./link";
import { Postmortem } from "./postmortem";
import { Pulse } from "./pulse";

export class WatchedNotebook {
  readonly link: KernelLink;
  readonly pulse: Pulse;
  readonly postmortem: Postmortem;

  constructor(notebook: NotebookPanel, connectsUnasked: () => boolean) {
    this.link = new KernelLink(notebook.sessionContext, connectsUnasked);
    this.pulse = new Pulse(this.link);
    this.postmortem = new Postmortem(notebook, this.link, this.pulse);
  }
}
