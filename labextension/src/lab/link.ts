/** The connection to one session's kernel. tensorscope/frontends/panel.py is the other end. */
import type { ISessionContext } from "@jupyterlab/apputils";
import type { Kernel, KernelMessage } from "@jupyterlab/services";
import type { JSONObject } from "@lumino/coreutils";
import { Signal } from "@lumino/signaling";
import * as v from "valibot";

import { amount, VERSION } from "../protocol";
import { Requests } from "../requests";

// A silent request that raises would replace the user's last exception, so this one cannot. Its
// names go into a dict of their own.
const ATTACH = `__import__("builtins").exec('''
try:
    import tensorscope.browser.panel
    tensorscope.browser.panel.attach(tensorscope)
except Exception:
    pass
''', {})`;
const IS_ATTACHED = `"tensorscope.browser.panel" in __import__("sys").modules`;

const ENDING: Kernel.Status[] = ["restarting", "autorestarting", "terminating", "dead"];

const Status = v.object({
  type: v.literal("status"),
  version: v.literal(VERSION),
  resident: amount,
  limit: v.optional(amount),
  fuse: v.optional(v.boolean()),
  /** The kernel's own, by which the next one can find its record. */
  process: v.optional(v.object({ pid: amount, time: amount })),
  tracking: v.boolean(),
  cellIds: v.array(v.tuple([amount, v.string()])),
  /** A cell's execution count, the bytes that it kept, and its peak. */
  usage: v.array(v.tuple([amount, amount, amount])),
});

const Views = v.object({
  type: v.literal("views"),
  overview: v.unknown(),
  timeline: v.unknown(),
  releases: v.array(v.object({ kind: v.string(), nbytes: amount, cost: v.string() })),
});

const Message = v.variant("type", [Status, Views, v.looseObject({ type: v.literal("reply") })]);
const Attached = v.object({
  user_expressions: v.object({
    attached: v.object({ data: v.object({ "text/plain": v.literal("True") }) }),
  }),
});

export type Status = v.InferOutput<typeof Status>;
export type Views = v.InferOutput<typeof Views>;
export type State =
  | "no kernel"
  | "waiting"
  | "connecting"
  | "ready"
  | "not Python"
  | "missing"
  | "shared"
  | "unreadable";

export class KernelLink {
  readonly changed = new Signal<this, void>(this);
  state: State = "no kernel";
  status: Status | null = null;
  views: Views | null = null;

  private comm: Kernel.IComm | null = null;
  /** Counts resets, so that an attempt on a kernel that has since gone gives up. */
  private generation = 0;
  private isWatched = false;
  private readonly requests = new Requests((message) => this.send(message));

  constructor(
    readonly session: ISessionContext,
    private readonly connectsUnasked: () => boolean,
  ) {
    session.kernelChanged.connect(() => this.reset());
    session.statusChanged.connect((_, status) => {
      // A restart closes no comm, so this is the only sign of one.
      if (status === "starting" || ENDING.includes(status)) {
        this.reset();
      } else {
        this.connectIfWanted();
      }
      this.changed.emit();
    });
    // Whatever was on its way when the socket dropped is lost.
    session.connectionStatusChanged.connect((_, status) => status === "connected" && this.reset());
    session.disposed.connect(() => this.disconnect());
    this.reset();
  }

  get isBusy(): boolean {
    return this.kernel?.status === "busy";
  }

  /** The kernel walks its heap only for a link that is watched. */
  watch(isWatched: boolean): void {
    if (isWatched !== this.isWatched) {
      this.isWatched = isWatched;
      this.connectIfWanted();
      if (this.state === "ready") {
        this.send({ type: isWatched ? "follow" : "rest" });
      }
    }
  }

  refresh(): void {
    if (this.state === "ready") {
      this.send({ type: "refresh" });
    } else {
      this.reset();
    }
  }

  /** The next views have libraries' own memory too. */
  scan(): void {
    this.send({ type: "scan" });
  }

  /** Resolves to a payload. It connects first if it has to. */
  async request(request: object): Promise<unknown> {
    this.connectIfWanted(true);
    while (this.state === "waiting" || this.state === "connecting") {
      await new Promise<void>((resolve) => {
        const once = (): void => {
          this.changed.disconnect(once);
          resolve();
        };
        this.changed.connect(once);
      });
      this.connectIfWanted(true);
    }
    if (this.state !== "ready") {
      throw new Error(EXPLANATIONS[this.state]);
    }
    return this.requests.send(request);
  }

  private get kernel(): Kernel.IKernelConnection | null {
    return this.session.session?.kernel ?? null;
  }

  private send(message: object): void {
    this.comm?.send(message as JSONObject);
  }

  private become(state: State): void {
    this.state = state;
    this.changed.emit();
  }

  private disconnect(): void {
    this.generation += 1;
    this.requests.abandon("The kernel went away before it answered.");
    if (this.comm) {
      this.comm.onMsg = this.comm.onClose = () => undefined;
    }
    this.comm = this.status = this.views = null;
  }

  private reset(): void {
    this.disconnect();
    this.become(this.kernel && this.kernel.status !== "dead" ? "waiting" : "no kernel");
    this.connectIfWanted();
  }

  private connectIfWanted(isNeeded = false): void {
    const { kernel, generation } = this;
    const isWanted = isNeeded || this.isWatched || this.connectsUnasked();
    if (isWanted && this.state === "waiting" && kernel && !ENDING.includes(kernel.status)) {
      this.become("connecting");
      void this.attach(kernel)
        .catch((): State => "waiting")
        .then((state) => {
          if (generation === this.generation) {
            if (state === "connecting") {
              this.open(kernel);
            }
            this.become(state);
          }
        });
    }
  }

  private async attach(kernel: Kernel.IKernelConnection): Promise<State> {
    if ((await kernel.info).language_info.name !== "python") {
      return "not Python";
    }
    if (!kernel.handleComms) {
      return "shared";
    }
    const { content } = await kernel.requestExecute({
      code: ATTACH,
      user_expressions: { attached: IS_ATTACHED },
      silent: true,
      store_history: false,
      stop_on_error: false,
    }).done;
    if (v.is(Attached, content)) {
      return "connecting";
    }
    // A request is aborted when a cell ahead of it fails.
    return content.status.startsWith("abort") ? "waiting" : "missing";
  }

  private open(kernel: Kernel.IKernelConnection): void {
    this.comm = kernel.createComm("tensorscope");
    this.comm.onMsg = (message) => this.receive(message);
    this.comm.onClose = () => {
      this.disconnect();
      this.become("missing");
    };
    this.comm.open();
  }

  private receive({ content }: KernelMessage.ICommMsgMsg): void {
    const { success, output: message } = v.safeParse(Message, content.data);
    if (!success) {
      this.requests.abandon(EXPLANATIONS.unreadable);
      this.become("unreadable");
      return;
    }
    if (message.type === "status") {
      this.status = message;
      if (this.isWatched) {
        this.send({ type: "follow" });
      }
    } else if (message.type === "views") {
      this.views = message;
    } else {
      this.requests.receive(message);
    }
    this.become("ready");
  }
}

export const EXPLANATIONS: Record<State, string> = {
  "no kernel": "There is no running kernel.",
  waiting: "Waiting for the kernel…",
  connecting: "Waiting for the kernel…",
  ready: "Looking at the kernel's memory…",
  "not Python": "tensorscope looks into Python kernels only, and this is not one.",
  missing:
    "This kernel cannot import tensorscope. Install it in the kernel's environment, which may " +
    "not be the server's, then refresh.",
  shared: "This kernel was first opened in another tab here. Switch to that tab to see it.",
  unreadable:
    "The kernel sent a message that this extension cannot read. Install the same version of " +
    "tensorscope for the kernel and the server.",
};
