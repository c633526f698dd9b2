import { count, duration, instant, percent } from "../format";
import type { Reply } from "../link";
import type { Change, Span } from "../protocol";
import type { Session } from "../session";
import { type Column, SortableTable } from "./SortableTable";

const mean = (total: number, events: number) => (events ? duration(total / events) : "–");
const signed = (value: number, format: (size: number) => string) => (
  <span class={value > 0 ? "bad" : value < 0 ? "good" : ""}>
    {value > 0 ? "+" : value < 0 ? "−" : ""}
    {format(Math.abs(value))}
  </span>
);

const COLUMNS: Column<Change>[] = [
  {
    title: "Change",
    value: (row) => row.change ?? 0,
    cell: (row) => (row.change === null ? (row.count_after ? "new" : "gone") : signed(row.change, percent)),
  },
  { title: "Time added", value: (row) => row.added_ns, cell: (row) => signed(row.added_ns, duration) },
  { title: "Mean before", cell: (row) => mean(row.total_before_ns, row.count_before) },
  { title: "Mean now", cell: (row) => mean(row.total_after_ns, row.count_after) },
  { title: "Count before", value: (row) => row.count_before, cell: (row) => count(row.count_before) },
  { title: "Count now", value: (row) => row.count_after, cell: (row) => count(row.count_after) },
];

const describe = ([start, end]: Span) =>
  `${duration(end - start)} from ${instant(start, Math.max((end - start) / 100, 1))}`;

export function CompareView({ session, reply }: { session: Session; reply: Partial<Reply<"compare">> }) {
  const { selection, baseline, filter } = session.state;
  const changes = baseline && reply.answer;
  return (
    <>
      <header class="pad">
        <button
          type="button"
          disabled={!selection}
          onClick={() => session.update({ baseline: selection, selection: null })}
        >
          Pin the selection as the baseline
        </button>
        {baseline && (
          <button type="button" onClick={() => session.update({ baseline: null })}>
            Unpin
          </button>
        )}
        <span class={reply.error ? "bad" : "faint"}>
          {changes
            ? `${describe(baseline)}, against ${selection ? "the selected" : "the latest"} ${describe(changes.span)}. ${changes.notes.join(" ")}`
            : ((baseline && reply.error) ??
              "Select a span in the overview and pin it. Later kernels are then compared with it.")}
        </span>
      </header>
      {changes && (
        <SortableTable
          rows={changes.rows.filter((row) => row.name.toLowerCase().includes(filter.toLowerCase()))}
          columns={COLUMNS}
        />
      )}
    </>
  );
}
