import { useState } from "preact/hooks";
import { colourOf } from "./colours";
import { count, duration, percent } from "./format";
import type { Row, Table } from "./protocol";

export function TotalsTable({ title, table }: { title: string; table: Table }) {
  return (
    <section class="panel totals" aria-label={title}>
      <header>
        <h2>{title}</h2>
        <span class="faint">
          {count(table.count)} in {duration(table.total_ns)}
          {table.names > table.rows.length &&
            ` · the top ${table.rows.length} of ${count(table.names)} names`}
        </span>
      </header>
      <div class="scroll">
        <table>
          <thead>
            <tr>
              {["Name", "Share", "Count", "Total", "Mean", "Max"].map((heading) => (
                <th key={heading}>{heading}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {table.rows.map((row) => (
              <TotalsRow
                key={row.name}
                row={row}
                share={table.total_ns ? row.total_ns / table.total_ns : 0}
              />
            ))}
          </tbody>
        </table>
      </div>
    </section>
  );
}

function TotalsRow({ row, share }: { row: Row; share: number }) {
  const [whole, setWhole] = useState(false);
  return (
    <tr>
      <td>
        <button
          type="button"
          class="name"
          aria-expanded={whole}
          title={row.name}
          onClick={() => setWhole(!whole)}
        >
          <i style={{ background: colourOf(row.name) }} />
          {row.failed > 0 && <b class="bad">{count(row.failed)} failed </b>}
          {whole ? row.name : row.short}
        </button>
      </td>
      <td class="share" style={{ "--share": percent(share) }}>
        {percent(share)}
      </td>
      <td>{count(row.count)}</td>
      <td>{duration(row.total_ns)}</td>
      <td>{duration(row.total_ns / row.count)}</td>
      <td>{duration(row.max_ns)}</td>
    </tr>
  );
}
