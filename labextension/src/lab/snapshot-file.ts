/** Opens a saved snapshot. The analysis is in Python, so each open file has a kernel of its own. */
import { SessionContext } from "@jupyterlab/apputils";
import { ABCWidgetFactory, type DocumentRegistry, DocumentWidget } from "@jupyterlab/docregistry";
import type { ServiceManager } from "@jupyterlab/services";
import { Widget } from "@lumino/widgets";

import { h } from "../dom";
import { Viewer } from "../mount";
import { failure } from "../protocol";
import { KernelLink } from "./link";
import { logo } from "./panel";

const FILE_TYPE = "tensorscope-snapshot";
const FACTORY = "Tensor memory";

class SnapshotView extends Widget {
  private readonly session: SessionContext;

  constructor(context: DocumentRegistry.Context, services: ServiceManager.IManager) {
    super();
    this.addClass("ts-file");
    this.session = new SessionContext({
      kernelManager: services.kernels,
      sessionManager: services.sessions,
      specsManager: services.kernelspecs,
      // The same path after a reload finds the same kernel, where another would leave it running.
      path: `${context.path}.viewer`,
      name: context.path,
      type: FILE_TYPE,
      kernelPreference: { language: "python", autoStartDefault: true, shutdownOnDispose: true },
    });
    const link = new KernelLink(this.session, () => true);
    const root = this.node.appendChild(h("div", {}, h("p", "ts-empty", "Reading the snapshot…")));
    const viewer = new Viewer(root, {
      ask: (query, serial) => link.request({ type: "ask", query, serial }),
    });
    void Promise.all([context.ready, this.session.initialize()])
      .then(() => link.request({ type: "open", content: context.model.toString() }))
      .catch((error: unknown) => failure(error instanceof Error ? error.message : String(error)))
      .then((payload) => viewer.show(payload));
  }

  override dispose(): void {
    this.session.dispose();
    super.dispose();
  }
}

class SnapshotFactory extends ABCWidgetFactory<DocumentWidget> {
  constructor(private readonly services: ServiceManager.IManager) {
    const fileTypes = [FILE_TYPE];
    super({ name: FACTORY, modelName: "base64", fileTypes, defaultFor: fileTypes, readOnly: true });
  }

  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget {
    const widget = new DocumentWidget({
      context,
      content: new SnapshotView(context, this.services),
    });
    widget.title.icon = logo;
    return widget;
  }
}

export function openSnapshotFiles(registry: DocumentRegistry, services: ServiceManager.IManager) {
  registry.addFileType({
    name: FILE_TYPE,
    displayName: "tensorscope snapshot",
    extensions: [".tensorscope"],
    fileFormat: "base64",
    icon: logo,
  });
  registry.addWidgetFactory(new SnapshotFactory(services));
}
