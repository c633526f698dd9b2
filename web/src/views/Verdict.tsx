/** What the run is like, and then, in a paragraph of its own, what to do. */
export function Verdict({ sentences }: { sentences: string[] }) {
  const at = sentences.findIndex((sentence) => sentence.startsWith("Fix first"));
  const paragraphs = at > 0 ? [sentences.slice(0, at), sentences.slice(at)] : [sentences];
  return (
    <>
      {paragraphs.map(([first, ...rest]) => (
        <p key={first}>
          <strong>{first}</strong> {rest.join(" ")}{" "}
        </p>
      ))}
    </>
  );
}
