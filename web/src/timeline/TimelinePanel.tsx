import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { count, duration } from "../format";
import { same, useKeys, useReply } from "../hooks";
import { matcher } from "../names";
import type { Label, Span } from "../protocol";
import type { Session } from "../session";
import { MAX_TEXT_LENGTH } from "../state";
import { EventDetails } from "./EventDetails";
import { Plot } from "./Plot";
import { around, FOLLOWING, pan, resolve, zoom } from "./viewport";

export function TimelinePanel({ session, children }: { session: Session; children?: ComponentChildren }) {
  const { link, state, update, status, moving, chosen, jumps } = session;
  const [width, setWidth] = useState(1000);
  const panel = useRef<HTMLElement>(null);
  const searchBox = useRef<HTMLInputElement>(null);
  const following = moving && state.end === null;
  const { span, end, lane, search, waiting } = state;
  const reply = useReply(
    link,
    "timeline",
    { width, span, end, first_lane: state.lanes, lane, search, waiting },
    session.every(following ? 100 : 1000),
  );
  const { answer: timeline, question: asked } = reply;
  const shown: Span = resolve(state, timeline ? [timeline.start, timeline.end] : [0, 1]);
  const moved = !same([asked?.span, asked?.end], [span, end]);
  const holdsSearch = matcher(search);
  const matches = (label: Label) => (asked?.search === search ? label[3] : holdsSearch(label[1], label[2]));
  // On a small screen the page scrolls, and a link may be far below the timeline.
  useEffect(() => void (jumps && panel.current?.scrollIntoView({ block: "nearest" })), [jumps]);

  // A zoom that suits one event is useless on a moving timeline, so Follow restores the zoom that it last
  // had.
  const followedSpan = useRef<number | null>(null);
  if (following) followedSpan.current = span;
  const toggleHold = () => update(following ? pan(shown, 0) : { span: followedSpan.current, end: null });
  const zoomBy = (factor: number, about = 0.5) => update(zoom(shown, factor, following ? null : about));
  const selectShown = () => session.saved || update({ selection: shown, ...pan(shown, 0) });
  const step = (backwards: boolean) => {
    if (search.trim() && !session.saved)
      session.find(search, backwards ? shown[1] + 1 : shown[0] - 1, backwards);
  };
  useKeys({
    w: () => zoomBy(1 / 1.5),
    s: () => zoomBy(1.5),
    a: () => update(pan(shown, -0.15)),
    d: () => update(pan(shown, 0.15)),
    r: () => update(FOLLOWING),
    f: () => chosen && update(around([chosen.start, chosen.end], 3, status.extent)),
    m: selectShown,
    n: () => step(false),
    N: () => step(true),
    "/": () => searchBox.current?.select(),
    " ": moving ? toggleHold : undefined,
  });

  const turn = (pages: number) =>
    timeline && update({ lanes: timeline.first_lane + pages * timeline.lanes_a_page, lane: null, scroll: 0 });
  return (
    <section ref={panel} class="panel timeline" aria-label="Timeline">
      <header>
        <h2>Timeline</h2>
        {children}
        <span class="faint grow">
          <span data-testid="span">{duration(shown[1] - shown[0])}</span> shown
          {timeline?.coarse &&
            ` · only a downsampled view is kept ${session.saved ? "of this span" : "this far back"}`}
          {timeline?.lost.length ? <span class="bad"> · red stripes lost events</span> : null}
          {timeline?.paused.length ? " · grey stripes were not traced" : null}
          {session.gone && moved && (
            <span class="warn"> · the server has gone, so this is only what it last sent</span>
          )}
          {reply.current && reply.error && <span class="bad"> · {reply.error}</span>}
        </span>
        {timeline && timeline.lane_count > timeline.lanes_a_page && session.saved && (
          <span class="faint">
            The first {timeline.lanes.length} of {count(timeline.lane_count)} lanes
          </span>
        )}
        {timeline && timeline.lane_count > timeline.lanes_a_page && !session.saved && (
          <span>
            Lanes {timeline.first_lane + 1}–{timeline.first_lane + timeline.lanes.length} of{" "}
            {timeline.lane_count}{" "}
            <button type="button" disabled={timeline.first_lane === 0} onClick={() => turn(-1)}>
              Previous
            </button>{" "}
            <button
              type="button"
              disabled={timeline.first_lane + timeline.lanes.length >= timeline.lane_count}
              onClick={() => turn(1)}
            >
              Next
            </button>
          </span>
        )}
        {timeline && timeline.waiting_threads > 0 && (
          <button type="button" onClick={() => update({ waiting: !waiting })}>
            {waiting ? "Hide" : "Show"} {count(timeline.waiting_threads)} waiting{" "}
            {timeline.waiting_threads === 1 ? "thread" : "threads"}
          </button>
        )}
        <span class="faint" data-testid="matches">
          {session.matches}
        </span>
        <input
          ref={searchBox}
          type="search"
          placeholder={session.saved ? "Highlight by name" : "Search, then Enter"}
          aria-label="Search the timeline"
          maxLength={MAX_TEXT_LENGTH}
          value={state.search}
          onInput={(event) => update({ search: event.currentTarget.value })}
          onKeyDown={(event) => event.key === "Enter" && step(event.shiftKey)}
        />
        {moving && (
          <button type="button" onClick={toggleHold}>
            {following ? "Hold" : "Follow"}
          </button>
        )}
        {!session.saved && (
          <button type="button" onClick={selectShown}>
            Select shown
          </button>
        )}
        <button type="button" onClick={() => update(FOLLOWING)}>
          Reset
        </button>
      </header>
      <div class="split">
        {timeline && (
          <Plot
            {...{ session, timeline, shown, matches }}
            settled={reply.current}
            onZoom={zoomBy}
            onPlotWidth={setWidth}
          />
        )}
        {chosen && (
          <EventDetails
            event={chosen}
            onGo={(place) => session.goTo(place)}
            onClose={() => update({ event: null })}
          />
        )}
      </div>
    </section>
  );
}
