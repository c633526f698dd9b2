import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Ask, Link, Reply } from "./link";
import type { Questions } from "./protocol";

/** The latest reply to a standing question. It stays when the server goes. */
export function useReply<K extends Ask>(
  link: Link,
  ask: K,
  question: Questions[K] | null,
  every: number | null,
): Partial<Reply<K>> {
  const [reply, setReply] = useState<Partial<Reply<K>>>({});
  const text = JSON.stringify(question);
  useEffect(() => link.ask(ask, JSON.parse(text), every, setReply), [link, ask, text, every]);
  return reply;
}

/** A canvas, and its width in CSS pixels as that changes. */
export function useCanvas(): [RefObject<HTMLCanvasElement | null>, number] {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [width, setWidth] = useState(1000);
  useLayoutEffect(() => {
    const element = canvas.current as HTMLCanvasElement;
    const observer = new ResizeObserver(() => setWidth(Math.max(element.clientWidth, 200)));
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return [canvas, width];
}

/** Keys that work anywhere on the page, except while typing. */
export function useKeys(keys: Record<string, (() => void) | undefined>): void {
  const latest = useRef(keys);
  latest.current = keys;
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      const target = event.target as HTMLElement;
      const taken = target.matches("input, select") || (event.key === " " && target.matches("button"));
      const action = latest.current[event.key];
      if (!action || taken || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}
