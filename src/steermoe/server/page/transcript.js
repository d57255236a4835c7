// The transcript that is on the page: its lines, its player and its downloads.
import { $, clock, element } from "./dom.js";

const DOUBTFUL = 0.5; // a word is likelier wrong than right below this confidence

export let shown = { file: null, lines: [] };

export function begin(file) {
  for (const link of $("downloads").children) URL.revokeObjectURL(link.href);
  for (const id of ["lines", "downloads"]) $(id).replaceChildren();
  shown = { lines: [] };
  attach(file);
  $("result").hidden = false;
}

export function attach(file) {
  URL.revokeObjectURL($("player").src);
  shown.file = file;
  [$("player").hidden, $("unplayable").hidden] = [!file, true];
  if (file) $("player").src = URL.createObjectURL(file);
}

function doubtfulSpans(words) {
  let end = 0;
  const spans = words.map(({ text, confidence }) => ({ start: end, end: (end += text.length), confidence }));
  return spans.filter(({ confidence }) => (confidence ?? 1) < DOUBTFUL);
}

function marked({ text, first_pass: before, words }) {
  const split = (whole) => [...new Intl.Segmenter(undefined, { granularity: "word" }).segment(whole)];
  const left = split(before ?? text).map((word) => word.segment.toLowerCase());
  const doubts = doubtfulSpans(words ?? []);
  return split(text).map(({ segment, index, isWordLike }) => {
    const place = left.indexOf(segment.toLowerCase());
    if (place >= 0) left.splice(place, 1);
    if (!isWordLike) return segment;
    const word = place >= 0 ? segment : element("mark", { title: `At first: ${before}` }, segment);
    return doubts.some(({ start, end }) => start <= index && index < end) ? element("span", { className: "doubtful" }, word) : word;
  });
}

// Adds the line, or draws it again.
export function show(line) {
  if (!line.item) {
    $("lines").append((line.item = element("li")));
    shown.lines.push(line);
  }
  const play = () => Object.assign($("player"), { currentTime: line.start }).play().catch(() => {});
  const button = element("button", { onclick: play, ariaLabel: `Play from ${clock(line.start)}` }, clock(line.start));
  const speaker = line.speaker ? [element("b", {}, line.speaker)] : [];
  line.item.replaceChildren(button, ...speaker, element("p", { dir: "auto", className: line.partial ? "partial" : "" }, ...marked(line)));
  line.item.hidden = !line.text;
}

export const spoken = () => shown.lines.filter(({ text }) => text);

export function offer(name, subtitles = {}) {
  const txt = spoken().map(({ speaker, text }) => `${speaker ? `${speaker}: ` : ""}${text}\n`).join("");
  for (const [ending, text] of Object.entries(txt ? { ...subtitles, txt } : {})) {
    const href = URL.createObjectURL(new Blob([text]));
    $("downloads").append(element("a", { href, download: `${name.replace(/\.[^.]*$/, "")}.${ending}` }, `Download .${ending}`));
  }
}

$("player").onerror = () => ([$("player").hidden, $("unplayable").hidden] = [true, false]);
$("player").ontimeupdate = ({ target: { currentTime } }) => {
  for (const { item, start, end } of shown.lines) item.ariaCurrent = start <= currentTime && currentTime < end ? "true" : null;
};
