/** What the panel and the command palette can make a kernel do. */
import { Dialog, Notification, showDialog } from "@jupyterlab/apputils";

import { bytes } from "../format";
import { readPayload } from "../protocol";
import type { KernelLink, Views } from "./link";

export type Release = Views["releases"][number];

export async function setSwitch(
  link: KernelLink,
  type: "track" | "limit",
  on: boolean,
): Promise<void> {
  await perform(link, { type, on });
}

/** Nothing is freed unless the user agrees, having seen the gain and the cost. */
export async function free(link: KernelLink, { kind, nbytes, cost }: Release): Promise<void> {
  const loss = cost ? ` You give up ${cost}.` : "";
  const { button } = await showDialog({
    title: `Run %free ${kind}?`,
    body: `This frees about ${bytes(nbytes)}.${loss} No variable is touched.`,
    buttons: [Dialog.cancelButton(), Dialog.warnButton({ label: "Free" })],
    defaultButton: 0,
  });
  if (button.accept) {
    await perform(link, { type: "free", kind });
  }
}

async function perform(link: KernelLink, request: object): Promise<void> {
  try {
    const { view } = readPayload(await link.request(request));
    if (view.kind === "error") {
      throw new Error(view.message);
    }
    link.refresh();
    const [outcome] = view.kind === "report" ? view.blocks : [];
    if (outcome?.type === "paragraph") {
      Notification.success(outcome.spans.map(({ text }) => text).join(""), { autoClose: 6000 });
    }
  } catch (error) {
    Notification.error(error instanceof Error ? error.message : String(error), { autoClose: 8000 });
  }
}
