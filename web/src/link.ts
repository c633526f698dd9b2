// The connection to the server. One question of each type is in flight at a time, so no backlog can build up.

import type { Answers, Questions } from "./protocol";

/** "silent" means that the connection is open but the server has stopped answering. */
export type LinkState = "connecting" | "open" | "silent" | "closed" | "refused";
export type Ask = keyof Questions;
export type Reply<K extends Ask> =
  { answer: Answers[K]; error?: undefined } | { answer?: undefined; error: string };

export type OnReply<K extends Ask> = (reply: Reply<K>, question: Questions[K]) => void;

interface Slot {
  question: object | null;
  /** Milliseconds from an answer to asking again, or null to ask only when the question changes. */
  every: number | null;
  onReply: (reply: Reply<Ask>, question: object) => void;
  /** Whether the question is dropped, and not sent again, if the connection closes. */
  once: boolean;
  /** The last question sent, and the one before it. The id goes up by one for each. */
  sent: object | null;
  earlier: object | null;
  id: number;
  inFlight: boolean;
  timer: number;
}

const RETRY_MS = 1000;
// The status is polled all the time and is cheap to answer, so a late one means that the server is stuck.
const SILENT_MS = 4000;

export const GONE = "This needs the server, which has gone.";

/** What answers the page's questions: a server, or the data of an HTML file. */
export type Answerer = Pick<Link, "ask" | "once">;

export class Link {
  private socket: WebSocket | null = null;
  private state: LinkState = "connecting";
  private watchdog = 0;
  private readonly slots = new Map<Ask, Slot>();

  constructor(private readonly onState: (state: LinkState) => void) {
    this.connect();
  }

  /** Replaces the polled question of a type, and returns a function that stops polling it. */
  ask<K extends Ask>(
    ask: K,
    question: Questions[K] | null,
    every: number | null,
    onReply: OnReply<K>,
    once = false,
  ): () => void {
    const slot =
      this.slots.get(ask) ?? ({ sent: null, earlier: null, id: 0, inFlight: false, timer: 0 } as Slot);
    this.slots.set(ask, Object.assign(slot, { question, every, onReply, once }));
    this.send(ask, slot);
    return () => {
      if (slot.question === question) slot.question = null;
    };
  }

  /** Asks once. If a later question of the same type replaces this one, the promise never settles. */
  once<K extends Ask>(ask: K, question: Questions[K]): Promise<Reply<K>> {
    if (!this.socket) return Promise.resolve({ error: GONE });
    return new Promise((resolve) => {
      const onReply: OnReply<K> = (reply, answered) => {
        if (answered !== question) return;
        withdraw();
        resolve(reply);
      };
      const withdraw = this.ask(ask, question, null, onReply, true);
    });
  }

  private setState(state: LinkState): void {
    if (state !== this.state) this.onState(state);
    this.state = state;
  }

  private connect(): void {
    const address = new URL("view", location.href);
    address.searchParams.set("token", new URLSearchParams(location.search).get("token") ?? "");
    const socket = new WebSocket(address.href.replace(/^http/, "ws"));
    socket.onopen = () => {
      this.socket = socket;
      this.setState("open");
      for (const [ask, slot] of this.slots) this.send(ask, slot);
    };
    socket.onmessage = ({ data }) =>
      this.receive(data instanceof Blob ? { ask: "download", answer: data } : JSON.parse(data));
    socket.onclose = async () => {
      const wasOpen = this.socket !== null;
      this.socket = null;
      clearTimeout(this.watchdog);
      for (const slot of this.slots.values()) {
        slot.inFlight = false;
        if (slot.once && slot.question) slot.onReply({ error: GONE }, slot.question);
      }
      if (wasOpen) this.setState("closed");
      else if (await isUnauthorized(address)) return this.setState("refused");
      setTimeout(() => this.connect(), RETRY_MS);
    };
  }

  private send(ask: Ask, slot: Slot): void {
    clearTimeout(slot.timer);
    if (slot.inFlight || !slot.question || this.socket?.readyState !== WebSocket.OPEN) return;
    if (slot.sent !== slot.question)
      Object.assign(slot, { earlier: slot.sent, sent: slot.question, id: slot.id + 1 });
    slot.inFlight = true;
    // Cutting a text can leave half of a surrogate pair, which the server would refuse.
    const wellFormed = (_: string, value: unknown) =>
      typeof value === "string" ? value.toWellFormed() : value;
    this.socket.send(JSON.stringify({ ask, id: slot.id, ...slot.question }, wellFormed));
    if (ask === "status") this.watchdog = setTimeout(() => this.setState("silent"), SILENT_MS);
  }

  private receive(reply: Reply<Ask> & { ask: Ask; id?: number }): void {
    const slot = this.slots.get(reply.ask);
    if (!slot?.sent) return;
    // A server that is stopping answers its last questions again. That reply may cross with a newer question.
    if ((reply.id ?? slot.id) !== slot.id) {
      if (slot.question && slot.earlier) slot.onReply(reply, slot.earlier);
      return;
    }
    if (reply.ask === "status") {
      clearTimeout(this.watchdog);
      this.setState("open");
    }
    slot.inFlight = false;
    const outdated = slot.sent !== slot.question;
    if (slot.question) slot.onReply(reply, slot.sent);
    clearTimeout(slot.timer);
    if (outdated) this.send(reply.ask, slot);
    else if (slot.every !== null) slot.timer = setTimeout(() => this.send(reply.ask, slot), slot.every);
  }
}

/** Checks with a plain request, since a browser does not reveal why a websocket was refused. */
async function isUnauthorized(address: URL): Promise<boolean> {
  const response = await fetch(address).catch(() => null);
  return response?.status === 401;
}
