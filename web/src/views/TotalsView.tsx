import { count, duration, percent, size } from "../format";
import type { Row, Statistics, Table, TableName } from "../protocol";
import type { Session } from "../session";
import { listingOf, MAX_TEXT_LENGTH } from "../state";
import { Histogram, Trend } from "./charts";
import { type Column, type OpenRow, ShareBar, SortableTable } from "./SortableTable";
import { type View, withStatistics } from "./view";

type NumberKey = { [K in keyof Row]-?: Row[K] extends number | undefined ? K : never }[keyof Row];

function column(title: string, key: NumberKey, format: (value: number) => string): Column<Row> {
  return { title, field: key, cell: (row) => format(row[key] ?? 0) };
}

const OWN_COLUMNS: Record<TableName, Column<Row>[]> = {
  kernels: [],
  api: [column("Failed", "failed", (failed) => (failed ? count(failed) : ""))],
  copies: [
    column("Bytes", "bytes", size),
    column("Rate", "bytes_per_second", (rate) => (rate ? `${size(rate)}/s` : "–")),
  ],
  ranges: [column("GPU time", "gpu_ns", duration), column("Kernels", "kernels", count)],
};

const columnsOf = (name: TableName): Column<Row>[] => [
  {
    title: "Share",
    field: "share",
    cell: (row) => <ShareBar share={row.share ?? 0}>{percent(row.share)}</ShareBar>,
  },
  column("Count", "count", count),
  column("Total", "total_ns", duration),
  ...OWN_COLUMNS[name],
  column("Mean", "mean_ns", duration),
  { ...column("p50", "p50_ns", duration), minor: true },
  column("p99", "p99_ns", duration),
  column("Max", "max_ns", duration),
  { title: "Trend", minor: true, cell: (row) => <Trend means={row.trend} /> },
];

function Shapes({ row }: { row: Row }) {
  const shapes = row.shapes?.filter((shape) => shape.count) ?? [];
  const others = shapes.reduce((left, shape) => left - shape.count, row.count);
  if (!shapes.length) return null;
  return (
    <div>
      <ul aria-label="Launch shapes">
        {shapes.map((shape) => (
          <li key={`${shape.grid} ${shape.block}`}>
            grid {shape.grid.join("×")}, block {shape.block.join("×")}: {count(shape.count)} ×{" "}
            {duration(shape.mean_ns)}
            {shape.occupancy !== null && (
              <span title="The share of a multiprocessor's warps that such blocks can fill">
                , occupancy {Math.round(shape.occupancy * 100)}%
              </span>
            )}
          </li>
        ))}
      </ul>
      {others > 0 && (
        <p class="faint">
          These are the {shapes.length} shapes with the most time. {count(others)} more launches have other
          shapes.
        </p>
      )}
    </div>
  );
}

interface Props extends OpenRow {
  session: Session;
  name: TableName;
  statistics: Statistics;
  listed: Table | null | undefined;
}

export const totalsView = (name: TableName, title: string): View => ({
  title,
  filterable: true,
  table: name,
  useContent(props) {
    const { session, listed, openRow } = props;
    return withStatistics(props, (statistics) => (
      <TotalsView {...{ session, name, statistics, listed, ...openRow }} />
    ));
  },
});

function TotalsView({ session, name, statistics, listed, ...openRow }: Props) {
  const { containing, order } = listingOf(session.state);
  const more = (row: Row) => (
    <div class="beside">
      {row.count ? (
        <Histogram histogram={row.histogram} />
      ) : (
        <p>None starts in the selection. The durations are of those that run into it.</p>
      )}
      <Shapes row={row} />
      <button
        type="button"
        onClick={() =>
          session.goToLocated({
            subject: name,
            span: [row.max_at_ns, row.max_at_ns + row.max_ns],
            name: row.name.slice(0, MAX_TEXT_LENGTH),
          })
        }
      >
        Go to the slowest
      </button>
    </div>
  );
  const graphs = name === "api" || name === "ranges" ? 0 : (statistics.counts.graph ?? 0);
  return (
    <>
      {graphs > 0 && (
        <p class="warn pad">
          Graphs were traced whole, so this table lacks the work inside {count(graphs)} graph{" "}
          {graphs === 1 ? "launch" : "launches"}.
        </p>
      )}
      <SortableTable
        {...{ session, more, ...openRow }}
        table={listed ?? statistics[name]}
        listed={!!listed || !(containing || order)}
        others={statistics[name].rows}
        columns={columnsOf(name)}
        empty={statistics.partial ? "None has been read so far." : "There are none."}
      />
      {statistics.steady && statistics[name].names > 0 && (
        <p class="faint pad">This table is of the whole run, with its start-up and teardown.</p>
      )}
      {statistics[name].names > 0 && (name === "ranges" || session.state.selection) && (
        <p class="faint pad">
          {name === "ranges" &&
            "A share is of the time that threads spent in any range, and includes the ranges inside. "}
          {session.state.selection &&
            "Share and Total count time inside the selection. The other columns describe whole events."}
        </p>
      )}
    </>
  );
}
