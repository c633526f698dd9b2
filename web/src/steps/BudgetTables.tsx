import { duration, percent } from "../format";
import type { Budget } from "../protocol";
import type { Part } from "./budget";

interface Props {
  parts: Part[];
  /** Each has a column, and the first has its shares too. */
  budgets: [title: string, budget: Budget][];
}

/** The legend of the chart of steps, with figures: one table of GPU work, and one of idle time. */
export function BudgetTables({ parts, budgets }: Props) {
  const first = budgets[0]?.[1];
  if (!first) return null;
  const cells = (timeIn: (budget: Budget) => number) =>
    budgets.flatMap(([title, budget]) => [
      <td key={title}>{timeIn(budget) ? duration(timeIn(budget)) : "–"}</td>,
      budget === first && (
        <td key="share" class="faint">
          {percent(timeIn(first) / (first.total_ns || 1))}
        </td>
      ),
    ]);
  return (
    <>
      {[false, true].map((idle) => (
        <table key={idle} class="budget" aria-label={idle ? "Idle time of a step" : "GPU work of a step"}>
          <thead>
            <tr>
              <td />
              {budgets.map(([title, budget]) => (
                <th key={title} colSpan={budget === first ? 2 : 1}>
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            <tr class="total">
              <td>{idle ? "Idle" : "Busy"}</td>
              {cells((budget) => (idle ? budget.total_ns - budget.busy_ns : budget.busy_ns))}
            </tr>
            {parts
              .filter((part) => part.idle === idle && budgets.some(([, budget]) => part.timeIn(budget)))
              .map((part) => (
                <tr key={part.key}>
                  <td class="clip" title={part.title}>
                    <i class={idle ? "swatch striped" : "swatch"} style={{ backgroundColor: part.colour }} />
                    {part.title}
                  </td>
                  {cells(part.timeIn)}
                </tr>
              ))}
          </tbody>
        </table>
      ))}
    </>
  );
}
