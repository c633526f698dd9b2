// What every panel gets: the connection, the view's state, and functions that navigate the timeline.

import { useEffect, useRef, useState } from "preact/hooks";
import { count } from "./format";
import { useReply } from "./hooks";
import { type Answerer, GONE, type LinkState } from "./link";
import type { Details, LaneKey, Place, Questions, Span, Status } from "./protocol";
import type { Update, ViewState } from "./state";
import { around, type Viewport } from "./timeline/viewport";

export interface SessionInputs {
  link: Answerer;
  linkState: LinkState;
  state: ViewState;
  update: Update;
  status: Status;
  /** Whether the page is an HTML file, which has no server and so no selections. */
  saved?: boolean;
}

export interface Session extends SessionInputs {
  /** Whether new events are still arriving in real time, so that the timeline can follow them. */
  moving: boolean;
  /** Whether the connection is closed, so that nothing new can be asked. */
  gone: boolean;
  /** Returns the polling interval to use now, given the interval for a live source. */
  every: (ms: number) => number | null;
  /** The placeholder for an answer that has not arrived. */
  waiting: string;
  chosen: Details | null;
  /** Goes up each time the timeline navigates to a lane, which scrolls that lane into view. */
  jumps: number;
  /** Chooses an event and brings its lane into view. The timeline zooms to it, unless a viewport is given. */
  goTo: (place: Place, viewport?: Viewport) => void;
  /** Shows and chooses the event that a link leads to. */
  goToLocated: (question: Questions["locate"]) => void;
  /** Shows a span, widened `context` times, and a lane: the one given, or that of a located event. */
  show: (span: Span, context: number, lane?: LaneKey | Questions["locate"]) => void;
  /** Goes to the event that `next` finds from the chosen one. Calls in quick succession run in order. */
  step: (
    next: (chosen: Place | null) => Promise<Place | null | undefined>,
    viewport?: (place: Place) => Viewport,
  ) => void;
  /** Goes to the next match after the chosen event, or else after a time. */
  find: (text: string, time: number, backwards: boolean) => void;
  /** The result of the last search, such as "3 of 12". */
  matches: string;
  problem: string;
  setProblem: (problem: string) => void;
}

export function useSession(inputs: SessionInputs): Session {
  const { link, linkState, state, update, status } = inputs;
  const [problem, setProblem] = useState("");
  const [jumps, setJumps] = useState(0);
  const [found, setFound] = useState({ text: "", matches: "" });
  const moving = status.mode !== "file" && !status.ended;
  const gone = linkState === "closed" || linkState === "refused";
  const every = (ms: number) => (status.ended ? null : moving ? ms : 1000);
  useEffect(() => void (gone || setProblem("")), [gone]);

  const { event } = state;
  // The address may name an event that the server has not read yet, so a missing one is asked for again.
  const [missing, setMissing] = useState(false);
  const details = useReply(
    link,
    "details",
    event && { lane: event.lane, span: [event.start, event.start], end: event.end, twin: event.twin },
    missing ? every(1000) : null,
  );
  useEffect(() => setMissing(details.answer === null), [details.answer]);
  // The last event's details stay until the next one's come, so that the panel does not flicker.
  const chosen = (event && (details.current || !gone) && details.answer) || null;

  const latest = useRef(event);
  latest.current = event;
  const jump = (change: Partial<ViewState>) => {
    update(change);
    setJumps((old) => old + 1);
    setProblem("");
  };
  const goTo = ({ lane, start, end, twin }: Place, viewport = around([start, end], 8, status.extent)) => {
    latest.current = { lane, start, end, twin };
    jump({ event: latest.current, lane, ...viewport });
  };
  const locate = async (question: Questions["locate"]) => {
    const { answer, error } = await link.once("locate", question);
    setProblem(error ?? "");
    return answer;
  };
  const show: Session["show"] = async (span, context, lane) => {
    jump({ event: null, lane: Array.isArray(lane) ? lane : null, ...around(span, context, status.extent) });
    const place = lane && !Array.isArray(lane) && (await locate(lane));
    if (place) jump({ lane: place.lane });
  };
  const goToLocated = async (question: Questions["locate"]) => {
    const place = await locate(question);
    if (place) goTo(place);
    else if (place === null) show(question.span, 8);
  };

  const stepQueue = useRef(Promise.resolve());
  const step: Session["step"] = (next, viewport) => {
    stepQueue.current = stepQueue.current.then(async () => {
      const place = await next(latest.current);
      if (place) goTo(place, viewport?.(place));
    });
  };
  const find = (text: string, time: number, backwards: boolean) =>
    step(async (after) => {
      const { answer, error } = await link.once("search", { text, after: after ?? time, backwards });
      setFound({
        text,
        matches: answer ? `${count(answer.number)} of ${count(answer.matches)}` : (error ?? "no matches"),
      });
      return answer;
    });

  return {
    ...inputs,
    moving,
    gone,
    every,
    waiting: gone ? GONE : "Waiting for the server…",
    chosen,
    jumps,
    goTo,
    goToLocated,
    show,
    step,
    find,
    matches: found.text === state.search ? found.matches : "",
    problem: problem || (details.current && details.error) || "",
    setProblem,
  };
}
