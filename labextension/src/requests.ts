/** Matches the kernel's replies with their requests. */
import * as v from "valibot";

const Reply = v.object({ id: v.number(), payload: v.unknown() });

export class Requests {
  // Every view of a widget, on every page, hears each reply. A random start keeps ids apart.
  private nextId = Math.floor(Math.random() * 2 ** 48);
  private readonly waiting = new Map<
    number,
    { resolve(payload: unknown): void; reject(error: Error): void }
  >();

  constructor(private readonly transmit: (message: object) => void) {}

  send(request: object): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const id = this.nextId++;
      this.transmit({ ...request, id });
      this.waiting.set(id, { resolve, reject });
    });
  }

  receive(message: unknown): void {
    if (v.is(Reply, message)) {
      this.waiting.get(message.id)?.resolve(message.payload);
      this.waiting.delete(message.id);
    }
  }

  abandon(reason: string): void {
    this.waiting.forEach((request) => request.reject(new Error(reason)));
    this.waiting.clear();
  }
}
