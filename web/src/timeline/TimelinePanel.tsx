import { useRef, useState } from "preact/hooks";
import { count, duration } from "../format";
import { useKeys, useReply } from "../hooks";
import type { Span } from "../protocol";
import type { Session } from "../session";
import { EventDetails } from "./EventDetails";
import { Plot } from "./Plot";
import { around, FOLLOWING, pan, resolve, zoom } from "./viewport";

export function TimelinePanel({ session }: { session: Session }) {
  const { link, state, update, status, moving, chosen, choose } = session;
  const [width, setWidth] = useState(1000);
  const [firstLane, setFirstLane] = useState(0);
  const [matches, setMatches] = useState("");
  const searchBox = useRef<HTMLInputElement>(null);
  const following = moving && state.end === null;
  const question = { width, span: state.span, end: state.end, first_lane: firstLane };
  const { answer: timeline, error } = useReply(
    link,
    "timeline",
    question,
    session.every(following ? 100 : 1000),
  );
  const shown: Span = resolve(state, timeline ? [timeline.start, timeline.end] : [0, 1]);

  const zoomBy = (factor: number, about = 0.5) => update(zoom(shown, factor, following ? null : about));
  const toggleHold = () => update(following ? pan(shown, 0) : { end: null });
  const selectShown = () => update({ selection: shown, ...pan(shown, 0) });
  const step = async (backwards: boolean) => {
    if (!state.search) return;
    const after = chosen?.start ?? (backwards ? shown[1] : shown[0] - 1);
    const { answer: match, error } = await link.once("search", {
      text: state.search,
      after,
      backwards,
      recall: false,
    });
    setMatches(match ? `${count(match.number)} of ${count(match.matches)}` : (error ?? "no matches"));
    if (match) session.goTo(match);
  };
  useKeys({
    w: () => zoomBy(1 / 1.5),
    s: () => zoomBy(1.5),
    a: () => update(pan(shown, -0.15)),
    d: () => update(pan(shown, 0.15)),
    r: () => update(FOLLOWING),
    f: () => chosen && update(around([chosen.start, chosen.end])),
    m: selectShown,
    n: () => step(false),
    N: () => step(true),
    "/": () => searchBox.current?.select(),
    " ": moving ? toggleHold : undefined,
  });

  const turn = (pages: number) =>
    timeline && setFirstLane(timeline.first_lane + pages * timeline.lanes_a_page);
  return (
    <section class="panel timeline" aria-label="Timeline">
      <header>
        <h2>Timeline</h2>
        <span class="faint grow">
          <span data-testid="span">{duration(shown[1] - shown[0])}</span> shown
          {timeline?.coarse && " · this far back, only a coarse picture is kept"}
          {timeline?.lost.length ? <span class="bad"> · red stripes lost events</span> : null}
          {timeline?.paused.length ? " · grey stripes were not traced" : null}
          {error && <span class="bad"> · {error}</span>}
        </span>
        {timeline && timeline.lane_count > timeline.lanes_a_page && (
          <span>
            Lanes {timeline.first_lane + 1}–{timeline.first_lane + timeline.lanes.length} of{" "}
            {timeline.lane_count}{" "}
            <button type="button" disabled={timeline.first_lane === 0} onClick={() => turn(-1)}>
              Previous
            </button>{" "}
            <button type="button" onClick={() => turn(1)}>
              Next
            </button>
          </span>
        )}
        <span class="faint" data-testid="matches">
          {state.search && matches}
        </span>
        <input
          ref={searchBox}
          type="search"
          placeholder="Search, then Enter"
          aria-label="Search the timeline"
          maxLength={500}
          value={state.search}
          onInput={(event) => {
            setMatches("");
            update({ search: event.currentTarget.value });
          }}
          onKeyDown={(event) => event.key === "Enter" && step(event.shiftKey)}
        />
        {moving && (
          <button type="button" onClick={toggleHold}>
            {following ? "Hold" : "Follow"}
          </button>
        )}
        <button type="button" onClick={selectShown}>
          Select shown
        </button>
        <button type="button" onClick={() => update(FOLLOWING)}>
          Reset
        </button>
      </header>
      <div class="split">
        {timeline && (
          <Plot
            {...{ timeline, status, shown, chosen }}
            search={state.search}
            onViewport={update}
            onZoom={zoomBy}
            onChoose={(details) => {
              if (details && following) update(pan(shown, 0));
              choose(details);
            }}
            onPlotWidth={setWidth}
          />
        )}
        {chosen && <EventDetails event={chosen} onGo={session.goTo} onClose={() => choose(null)} />}
      </div>
    </section>
  );
}
