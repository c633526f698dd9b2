// The connection to the server. One query is in flight at a time, so neither side can build up a backlog.

import type { Query, View } from "./protocol";

export type LinkState = "connecting" | "open" | "closed" | "refused";

const POLL_MS = 100;
const RETRY_MS = 1000;

export class Link {
  private socket: WebSocket | null = null;
  private query: Query = { width: 1000, span: null, end: null };
  private asked: Query | null = null;
  private timer = 0;

  constructor(
    private readonly onView: (view: View) => void,
    private readonly onState: (state: LinkState) => void,
  ) {
    this.connect();
  }

  /** Changes what is asked for from now on. */
  ask(query: Query): void {
    this.query = query;
    this.send();
  }

  private connect(): void {
    const address = new URL("view", location.href);
    address.searchParams.set("token", new URLSearchParams(location.search).get("token") ?? "");
    const socket = new WebSocket(address.href.replace(/^http/, "ws"));
    socket.onopen = () => {
      this.socket = socket;
      this.onState("open");
      this.send();
    };
    socket.onmessage = (message) => this.receive(JSON.parse(message.data));
    socket.onclose = async () => {
      const wasOpen = this.socket !== null;
      this.socket = this.asked = null;
      if (wasOpen) this.onState("closed");
      else if (await isUnauthorized(address)) return this.onState("refused");
      setTimeout(() => this.connect(), RETRY_MS);
    };
  }

  private send(): void {
    if (this.asked || this.socket?.readyState !== WebSocket.OPEN) return;
    clearTimeout(this.timer);
    this.asked = this.query;
    this.socket.send(JSON.stringify(this.query));
  }

  private receive(view: View): void {
    const outdated = this.asked !== this.query;
    this.asked = null;
    this.onView(view);
    if (outdated) this.send();
    else if (!view.ended || view.mode !== "file") this.timer = setTimeout(() => this.send(), POLL_MS);
  }
}

/** A browser hides why a websocket was refused, but not why a plain request was. */
async function isUnauthorized(address: URL): Promise<boolean> {
  const response = await fetch(address).catch(() => null);
  return response?.status === 401;
}
