// What every panel is given: the link, the view's state, and the ways of sending the timeline somewhere.

import { useState } from "preact/hooks";
import type { Link } from "./link";
import type { Details, Place, Questions, Span, Status } from "./protocol";
import type { Update, ViewState } from "./state";
import { around } from "./timeline/viewport";

export interface Session {
  link: Link;
  state: ViewState;
  update: Update;
  status: Status;
  /** Whether the timeline has a present to follow. */
  moving: boolean;
  /** How often to ask again, given how often while events come. */
  every: (ms: number) => number | null;
  chosen: Details | null;
  choose: (question: Questions["details"] | null) => void;
  show: (span: Span, context?: number) => void;
  goTo: (place: Place) => void;
  /** Shows, and chooses if it can, the event of a name that starts at a time. */
  goToNamed: (name: string, span: Span) => void;
  problem: string;
  setProblem: (problem: string) => void;
}

export function useSession(link: Link, state: ViewState, update: Update, status: Status): Session {
  const [chosen, setChosen] = useState<Details | null>(null);
  const [problem, setProblem] = useState("");
  const show = (span: Span, context?: number) => update(around(span, context));
  const choose = async (question: Questions["details"] | null) => {
    const reply = question && (await link.once("details", question));
    setChosen(reply?.answer ?? null);
    setProblem(reply?.error ?? "");
  };
  const goTo = ({ lane, start, end }: Place) => {
    show([start, end], 8);
    choose({ lane, span: [start, start] });
  };
  const goToNamed = async (name: string, span: Span) => {
    const text = [...name].slice(0, 300).join("");
    show(span, 8);
    const { answer } = await link.once("search", {
      text,
      after: span[0] - 1,
      backwards: false,
      recall: true,
    });
    if (answer?.start === span[0]) goTo(answer);
  };
  const moving = status.mode !== "file" && !status.ended;
  const every = (ms: number) => (status.ended ? null : moving ? ms : 1000);
  return {
    link,
    state,
    update,
    status,
    moving,
    every,
    chosen,
    choose,
    show,
    goTo,
    goToNamed,
    problem,
    setProblem,
  };
}
