import { count, duration, percent, size } from "../format";
import type { Row, Table, TableName } from "../protocol";
import type { Session } from "../session";
import { Histogram, Trend } from "./charts";
import { type Column, ShareBar, SortableTable } from "./SortableTable";

type NumberKey = { [K in keyof Row]-?: Row[K] extends number | undefined ? K : never }[keyof Row];

function column(title: string, key: NumberKey, format: (value: number) => string): Column<Row> {
  return { title, value: (row) => row[key] ?? 0, cell: (row) => format(row[key] ?? 0) };
}

const OWN_COLUMNS: Record<TableName, Column<Row>[]> = {
  kernels: [],
  api: [column("Failed", "failed", (failed) => (failed ? count(failed) : ""))],
  copies: [column("Bytes", "bytes", size), column("Rate", "bytes_per_second", (rate) => `${size(rate)}/s`)],
  ranges: [column("GPU time", "gpu_ns", duration), column("Kernels", "kernels", count)],
};

export function TotalsView({ session, name, table }: { session: Session; name: TableName; table: Table }) {
  const share = (row: Row) => row.total_ns / (table.total_ns || 1);
  const columns: Column<Row>[] = [
    {
      title: "Share",
      value: share,
      cell: (row) => <ShareBar share={share(row)}>{percent(share(row))}</ShareBar>,
    },
    column("Count", "count", count),
    column("Total", "total_ns", duration),
    ...OWN_COLUMNS[name],
    column("Mean", "mean_ns", duration),
    column("p50", "p50_ns", duration),
    column("p99", "p99_ns", duration),
    column("Max", "max_ns", duration),
    { title: "Trend", cell: (row) => <Trend means={row.trend} /> },
  ];
  const more = (row: Row) => (
    <div class="beside">
      <Histogram histogram={row.histogram} />
      {row.shapes && (
        <ul aria-label="Launch shapes">
          {row.shapes.map((shape) => (
            <li key={`${shape.grid} ${shape.block}`}>
              grid {shape.grid.join("×")}, block {shape.block.join("×")}: {count(shape.count)} ×{" "}
              {duration(shape.mean_ns)}
            </li>
          ))}
        </ul>
      )}
      <button
        type="button"
        onClick={() => session.goToNamed(row.name, [row.max_at_ns, row.max_at_ns + row.max_ns])}
      >
        Go to the slowest
      </button>
    </div>
  );
  if (!table.rows.length)
    return <p class="empty">{session.state.filter ? "No name has that in it." : "There are none."}</p>;
  return (
    <>
      <SortableTable key={name} rows={table.rows} columns={columns} more={more} />
      {table.names > table.rows.length && (
        <p class="faint pad">
          These are the {table.rows.length} of {count(table.names)} with the most time. Filter to find others.
        </p>
      )}
    </>
  );
}
