import { count, duration, instant, percent } from "../format";
import { type Latest, same, useReply } from "../hooks";
import type { ChangeRow, Span } from "../protocol";
import type { Session } from "../session";
import { listingOf } from "../state";
import { type Column, type OpenRow, SortableTable } from "./SortableTable";
import type { View } from "./view";

const mean = (total: number, events: number) => (events ? duration(total / events) : "–");

/** A change that would be shown as zero has no sign and no colour. */
export function signed(value: number, format: (size: number) => string) {
  const text = format(Math.abs(value));
  if (text === format(0)) return text;
  return <span class={value > 0 ? "bad" : "good"}>{(value > 0 ? "+" : "−") + text}</span>;
}

export const CHANGE_COLUMNS: Column<ChangeRow>[] = [
  {
    title: "Change",
    field: "change",
    cell: (row) =>
      row.change === null
        ? row.count_after || row.total_after_ns
          ? "new"
          : "gone"
        : signed(row.change, percent),
  },
  { title: "Time added", field: "added_ns", cell: (row) => signed(row.added_ns, duration) },
  { title: "Mean before", cell: (row) => mean(row.total_before_ns, row.count_before) },
  { title: "Mean after", cell: (row) => mean(row.total_after_ns, row.count_after) },
  { title: "Count before", field: "count_before", cell: (row) => count(row.count_before) },
  { title: "Count after", field: "count_after", cell: (row) => count(row.count_after) },
];

const describe = ([start, end]: Span) =>
  `${duration(end - start)} from ${instant(start, Math.max((end - start) / 100, 1))}`;

export const compareView: View = {
  title: "Compare",
  filterable: true,
  useContent({ session, shown, openRow }) {
    const { state } = session;
    const { baseline, selection } = state;
    const question = baseline && shown ? { baseline, span: selection, listing: listingOf(state) } : null;
    const reply = useReply(session.link, "compare", question, session.every(1000));
    return { body: <CompareView {...{ session, reply, ...openRow }} />, ready: !!reply.answer };
  },
};

function CompareView({
  session,
  reply,
  ...openRow
}: { session: Session; reply: Latest<"compare"> } & OpenRow) {
  const { selection, baseline } = session.state;
  const answered = baseline && same([reply.question?.baseline, reply.question?.span], [baseline, selection]);
  const [changes, error] = answered ? [reply.answer, reply.error] : [];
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
        <span class={error ? "bad" : "faint"}>
          {baseline && changes
            ? `${describe(baseline)}, against ${selection ? "the selected" : "the latest"} ${describe(changes.span)}. ${changes.notes.join(" ")}`
            : baseline
              ? (error ?? session.waiting)
              : "Select a span in the overview and pin it. Later kernels are then compared with it."}
        </span>
      </header>
      {changes && (
        <SortableTable
          {...{ session, ...openRow }}
          table={changes}
          listed={reply.current}
          empty="No kernel starts in either span."
          columns={CHANGE_COLUMNS}
        />
      )}
    </>
  );
}
