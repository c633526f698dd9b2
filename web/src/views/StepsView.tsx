import { useMemo, useState } from "preact/hooks";
import { count, duration } from "../format";
import { same, useReply } from "../hooks";
import type { Budget, Span, StepBar, StepChart } from "../protocol";
import type { Session } from "../session";
import { withOption } from "../state";
import { BudgetTables } from "../steps/BudgetTables";
import { describeBar, nameBar, partsOf, SPLITS } from "../steps/budget";
import { StepBars } from "../steps/StepBars";
import { Choice } from "./Choice";
import type { View } from "./view";

const SLOW_STEPS_LISTED = 3;

const spanOf = (bar: StepBar): Span => [bar.start_ns, bar.end_ns];

export const stepsView: View = {
  title: "Steps",
  options: ["split"],
  useContent({ session, shown }) {
    const { link, state, status } = session;
    // Choosing one step selects it, and the chart goes on showing the span that it was chosen from.
    const [chosen, setChosen] = useState<{ step: Span; from: Span | null }>();
    const span = chosen && same(chosen.step, state.selection) ? chosen.from : state.selection;
    // While hidden it asks once, for the whole run, so that the server sends the final steps as it stops.
    const reply = useReply(link, "steps", { span: shown ? span : null }, shown ? session.every(1500) : null);
    const { answer: chart, error } = same(reply.question?.span, span) ? reply : { answer: null, error: "" };

    const choose = (bar: StepBar) => {
      setChosen(bar.steps > 1 ? undefined : { step: spanOf(bar), from: span });
      if (!session.saved) session.update({ selection: spanOf(bar) });
      session.show(spanOf(bar), 1.05);
    };
    const nothing = status.ended
      ? "Nothing repeats in this run, so it has no steps."
      : "Nothing has repeated yet, so there are no steps so far.";
    const body = chart?.bars.length ? (
      <StepsView {...{ session, chart, choose }} selecting={!!span} />
    ) : (
      <p class="empty">{chart ? nothing : error || session.waiting}</p>
    );
    return { body, ready: !!chart };
  },
};

function describeChart(chart: StepChart, selecting: boolean): string {
  const { mean, steady_count: steps, rank } = chart;
  const whose = rank >= 0 ? ` of rank ${rank}` : "";
  const where = chart.selected ? " in the selection" : selecting ? " in the whole run" : "";
  return [
    mean
      ? `${count(steps)} steady ${steps === 1 ? "step" : "steps"}${whose}${where}, with a mean of ${duration(mean.total_ns)}.`
      : `No step${where} is steady.`,
    chart.renumbered && "They are numbered from its start.",
    chart.bars.some((bar) => bar.steps > 1) && "A bar may be the mean of several.",
    chart.bars.some((bar) => bar.phase !== "steady") && "Faded bars are left out.",
  ]
    .filter(Boolean)
    .join(" ");
}

interface Props {
  session: Session;
  chart: StepChart;
  selecting: boolean;
  choose: (bar: StepBar) => void;
}

function StepsView({ session, chart, selecting, choose }: Props) {
  const { state, update } = session;
  const { bars, mean } = chart;
  const split = state.options.split === "stages" ? "stages" : "classes";
  const parts = useMemo(
    () => partsOf([...(mean ? [mean] : []), ...bars.map((bar) => bar.budget)], split),
    [bars, mean, split],
  );
  // The keyboard's position holds until the selection changes. It is a time, since live bars move.
  const [cursor, setCursor] = useState<{ time: number; selection: Span | null }>();
  const moveTo = (bar: StepBar) => setCursor({ time: bar.start_ns, selection: state.selection });
  const current = bars.findIndex((bar) =>
    cursor && same(cursor.selection, state.selection)
      ? bar.start_ns <= cursor.time && cursor.time < bar.end_ns
      : same(spanOf(bar), state.selection),
  );
  const onChoose = (bar: StepBar) => {
    moveTo(bar);
    choose(bar);
  };

  const marked = bars[current];
  const slow = bars
    .filter((bar) => bar.difference && bar.phase === "steady")
    .sort((a, b) => b.budget.total_ns - a.budget.total_ns);
  const listed = [...new Set([...(marked ? [marked] : []), ...slow])].slice(0, SLOW_STEPS_LISTED);
  const budgets: [string, Budget][] = mean ? [["Mean step", mean]] : [];
  if (marked) budgets.push([marked.steps === 1 ? `Step ${count(marked.number)}` : "This bar", marked.budget]);
  return (
    <div class="steps">
      <div class="chart">
        <header>
          <Choice
            label="Split of GPU work"
            titles={SPLITS}
            value={split}
            onChoose={(value) => update(withOption(state, "split", value === "classes" ? "" : value))}
          />
          <span class="faint grow" data-testid="steps-summary">
            {describeChart(chart, selecting)}
          </span>
        </header>
        <StepBars {...{ bars, parts, current, onChoose }} theme={state.theme} onMove={moveTo} />
        <ul aria-label="Slow steps">
          {listed.map((bar) => (
            <li key={bar.start_ns} class="clip" title={describeBar(bar).join(", ")}>
              <button type="button" class="link" onClick={() => onChoose(bar)}>
                {nameBar(bar)}
              </button>{" "}
              took {duration(bar.budget.total_ns)}
              {bar.steps > 1 && " each"}
              {bar.difference && `: ${bar.difference}`}
            </li>
          ))}
        </ul>
      </div>
      <BudgetTables {...{ parts, budgets }} />
    </div>
  );
}
