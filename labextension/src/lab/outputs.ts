/**
 * Draws outputs from the data saved in them.
 *
 * JupyterLab prefers a widget to any fallback, even when its kernel is long gone and all that it
 * can show is an error. So this outranks widgets, and gives way to one that really appears.
 */
import type { IRenderMime, IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { Panel, Widget } from "@lumino/widgets";

import { Viewer } from "../mount";
import { MIME_TYPE } from "../protocol";

const WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json";
const ABOVE_WIDGETS = -20;
const BELOW_WIDGETS = 10;

class Output extends Panel implements IRenderMime.IRenderer {
  constructor(private readonly registry: IRenderMimeRegistry | null) {
    super();
    this.addClass("ts-output");
  }

  renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    [...this.widgets].forEach((child) => child.dispose());
    const saved = new Widget();
    new Viewer(saved.node).show(model.data[MIME_TYPE]);
    this.addWidget(saved);

    const { registry } = this;
    if (model.trusted && WIDGET_MIME_TYPE in model.data && registry?.getFactory(WIDGET_MIME_TYPE)) {
      const live = registry.createRenderer(WIDGET_MIME_TYPE);
      live.hide();
      this.addWidget(live);
      // The widget is a child of its renderer, but is empty until its own code has loaded.
      const watcher = new MutationObserver(() => {
        if (live.node.querySelector(".ts-view")) {
          watcher.disconnect();
          saved.dispose();
          live.show();
        }
      });
      watcher.observe(live.node, { childList: true, subtree: true });
      // This waits for a kernel, which may never come.
      live.renderModel(model).catch(() => live.dispose());
    }
    return Promise.resolve();
  }
}

/** Only a notebook's own registry knows its widgets, so elsewhere widgets are left to go first. */
export function renderOutputs(registry: IRenderMimeRegistry, isOfNotebook: boolean): void {
  const createRenderer = () => new Output(isOfNotebook ? registry : null);
  const rank = isOfNotebook ? ABOVE_WIDGETS : BELOW_WIDGETS;
  registry.addFactory({ safe: true, mimeTypes: [MIME_TYPE], createRenderer }, rank);
}
