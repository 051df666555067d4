// Sphinx matches an index entry letter by letter. This puts its page first whenever a search has
// all of the entry's words, in any order and in any of their forms.
Scorer.score = ([page, , , , score]) => {
  const stemmer = new Stemmer();
  const stems = (text) => splitQuery(text.toLowerCase()).map((word) => stemmer.stemWord(word));
  const asked = stems(new URLSearchParams(location.search).get("q"));
  const { indexentries, docnames } = Search._index;
  let matched = 0;
  for (const [entry, places] of Object.entries(indexentries)) {
    if (!places.some(([file, , isMain]) => isMain && docnames[file] === page)) continue;
    const words = stems(entry);
    if (words.every((word) => asked.includes(word))) matched = Math.max(matched, words.length);
  }
  return score + 100 * (matched / asked.length) ** 2;
};
