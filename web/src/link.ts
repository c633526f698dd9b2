// The connection to the server. One question of each sort is in flight at a time, so no backlog can build up.

import type { Answers, Questions } from "./protocol";

export type LinkState = "connecting" | "open" | "closed" | "refused";
export type Ask = keyof Questions;
export type Reply<K extends Ask> =
  { answer: Answers[K]; error?: undefined } | { answer?: undefined; error: string };

interface Topic {
  question: object | null;
  /** Milliseconds from an answer to asking again, or null to ask only when the question changes. */
  every: number | null;
  onReply: (reply: Reply<Ask>) => void;
  inFlight: object | null;
  timer: number;
}

const RETRY_MS = 1000;

export class Link {
  private socket: WebSocket | null = null;
  private readonly topics = new Map<Ask, Topic>();

  constructor(private readonly onState: (state: LinkState) => void) {
    this.connect();
  }

  /** Replaces the standing question of a sort. null withdraws it. */
  ask<K extends Ask>(
    ask: K,
    question: Questions[K] | null,
    every: number | null,
    onReply: (reply: Reply<K>) => void,
  ): void {
    const topic = this.topics.get(ask) ?? ({ inFlight: null, timer: 0 } as Topic);
    this.topics.set(ask, Object.assign(topic, { question, every, onReply }));
    this.send(ask, topic);
  }

  /** Asks once. A later question of the same sort takes this one's place, and this one never settles. */
  once<K extends Ask>(ask: K, question: Questions[K]): Promise<Reply<K>> {
    if (!this.socket) return Promise.resolve({ error: "This needs the server, which has gone." });
    return new Promise((resolve) =>
      this.ask(ask, question, null, (reply) => {
        const topic = this.topics.get(ask) as Topic;
        if (topic.inFlight !== question) return;
        topic.question = null;
        resolve(reply);
      }),
    );
  }

  private connect(): void {
    const address = new URL("view", location.href);
    address.searchParams.set("token", new URLSearchParams(location.search).get("token") ?? "");
    const socket = new WebSocket(address.href.replace(/^http/, "ws"));
    socket.onopen = () => {
      this.socket = socket;
      this.onState("open");
      for (const [ask, topic] of this.topics) this.send(ask, topic);
    };
    socket.onmessage = ({ data }) =>
      this.receive(data instanceof Blob ? { ask: "download", answer: data } : JSON.parse(data));
    socket.onclose = async () => {
      const wasOpen = this.socket !== null;
      this.socket = null;
      for (const topic of this.topics.values()) topic.inFlight = null;
      if (wasOpen) this.onState("closed");
      else if (await isUnauthorized(address)) return this.onState("refused");
      setTimeout(() => this.connect(), RETRY_MS);
    };
  }

  private send(ask: Ask, topic: Topic): void {
    clearTimeout(topic.timer);
    if (topic.inFlight || !topic.question || this.socket?.readyState !== WebSocket.OPEN) return;
    topic.inFlight = topic.question;
    this.socket.send(JSON.stringify({ ask, ...topic.question }));
  }

  private receive(reply: Reply<Ask> & { ask: Ask }): void {
    const topic = this.topics.get(reply.ask);
    if (!topic) return;
    const outdated = topic.inFlight !== topic.question;
    if (topic.question) topic.onReply(reply);
    topic.inFlight = null;
    if (outdated) this.send(reply.ask, topic);
    else if (topic.every !== null) topic.timer = setTimeout(() => this.send(reply.ask, topic), topic.every);
  }
}

/** A browser hides why a websocket was refused, but not why a plain request was. */
async function isUnauthorized(address: URL): Promise<boolean> {
  const response = await fetch(address).catch(() => null);
  return response?.status === 401;
}
