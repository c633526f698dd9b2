import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Answerer, Ask, Reply } from "./link";
import type { Questions } from "./protocol";

export type Latest<K extends Ask> = Partial<Reply<K>> & {
  /** The question that the reply answers, which may be an earlier one. */
  question?: Questions[K];
  /** Whether it answers the current question. */
  current: boolean;
};

export const same = (a: unknown, b: unknown) => JSON.stringify(a) === JSON.stringify(b);

/**
 * Asks a question, again `every` ms after each reply, and returns the latest reply, even after a
 * disconnection.
 */
export function useReply<K extends Ask>(
  link: Answerer,
  ask: K,
  question: Questions[K] | null,
  every: number | null,
): Latest<K> {
  const [[reply, answered], setReply] = useState<[Partial<Reply<K>>, Questions[K]?]>([{}]);
  const text = JSON.stringify(question);
  useEffect(
    () => link.ask(ask, JSON.parse(text), every, (...both) => setReply(both)),
    [link, ask, text, every],
  );
  return { ...reply, question: answered, current: same(answered, question) };
}

/** Returns a ref for an element, and the element's current width in CSS pixels. */
export function useWidth<E extends HTMLElement>(): [RefObject<E | null>, number] {
  const ref = useRef<E>(null);
  const [width, setWidth] = useState(1000);
  useLayoutEffect(() => {
    const element = ref.current as E;
    const observer = new ResizeObserver(() => setWidth(Math.max(element.clientWidth, 200)));
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return [ref, width];
}

export const useCanvas = useWidth<HTMLCanvasElement>;

/** Binds keys that work anywhere on the page, except while typing. */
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
