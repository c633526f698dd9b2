// Answers the page's questions from the data of an HTML file, as a server would.

import type { Answerer, Ask, Reply } from "../link";
import type { Answers, Questions, SavedRun } from "../protocol";
import { flamesFor } from "./flames";
import { timelineFor } from "./timeline";

const NO_EVENTS = "This file has no details of single events. For those, open the run with streamprof view.";

export function answersFrom(run: SavedRun): Answerer {
  const answers: { [K in Ask]?: (question: Questions[K]) => Answers[K] | undefined } = {
    steps: () => run.steps,
    lines: ({ by = "site" }) => run.lines[by],
    ranks: ({ step = "" }) => run.ranks[step] ?? run.ranks[""],
    flames(question) {
      const graph = run.flames[question.of ?? "gpu"]?.[question.fold ? 0 : 1];
      return graph && flamesFor(graph, question);
    },
    timeline: (question) => timelineFor(run.timelines, question),
    // A link to an event then shows the span that it names.
    locate: () => null,
  };
  const reply = <K extends Ask>(ask: K, question: Questions[K]): Reply<K> => {
    const answer = answers[ask]?.(question);
    return answer === undefined ? { error: NO_EVENTS } : { answer };
  };
  return {
    ask(ask, question, _, onReply) {
      if (question) onReply(reply(ask, question), question);
      return () => {};
    },
    once: async (ask, question) => reply(ask, question),
  };
}
