// Both texts as nodes, with the words that only one of them has marked. Where lining them
// up would take more than `effort` steps, all but their common ends is marked.
function diff(before, now, effort) {
  const [a, b] = [before, now].map((text) => text.match(/[\p{L}\p{N}_]+|\s+|./gsu) ?? []);
  let start = 0, endA = a.length, endB = b.length;
  while (start < endA && start < endB && a[start] === b[start]) start++;
  while (endA > start && endB > start && a[endA - 1] === b[endB - 1]) endA--, endB--;
  const onlyA = a.map((_, i) => i >= start && i < endA);
  const onlyB = b.map((_, j) => j >= start && j < endB);
  if ((endA - start) * (endB - start) <= effort) {
    for (const [i, j] of commonWords(a.slice(start, endA), b.slice(start, endB))) {
      onlyA[start + i] = onlyB[start + j] = false;
    }
  }
  return [marked(a, onlyA, "del"), marked(b, onlyB, "ins")];
}

// The places of a longest common subsequence.
function* commonWords(a, b) {
  const width = b.length + 1;
  const longest = new Uint16Array((a.length + 1) * width);
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      const at = i * width + j;
      longest[at] = a[i] === b[j] ? longest[at + width + 1] + 1 : Math.max(longest[at + width], longest[at + 1]);
    }
  }
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (a[i] === b[j]) yield [i++, j++];
    else if (longest[(i + 1) * width + j] >= longest[i * width + j + 1]) i++;
    else j++;
  }
}

function marked(words, only, tag) {
  const runs = [];
  words.forEach((word, i) => {
    // A space between two changed words joins them into one mark.
    const changed = only[i] || (word === " " && Boolean(only[i - 1] && only[i + 1]));
    if (runs.at(-1)?.changed === changed) runs.at(-1).text += word;
    else runs.push({ changed, text: word });
  });
  return runs.map(({ changed, text }) => (changed ? h(tag, null, text) : text));
}
