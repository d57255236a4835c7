// Questions about the transcript that is on the page.
import { base64, events } from "./api.js";
import { $, element } from "./dom.js";
import { shown, spoken } from "./transcript.js";

// A question about one turn up to this size goes with the audio itself; any other, with the transcript.
const [CLIP_SECONDS, CLIP_BYTES] = [30, 20e6];
let messages = [];
let asking = new AbortController();

export function forget() {
  asking.abort();
  [messages, asking] = [[], new AbortController()];
  $("answers").replaceChildren();
}

async function recordingParts() {
  const [{ file }, lines] = [shown, spoken()];
  if (file && lines.length <= 1 && !($("player").duration > CLIP_SECONDS) && file.size <= CLIP_BYTES) {
    return [{ type: "input_audio", input_audio: { data: await base64(file) } }];
  }
  return lines.length ? [{ type: "transcript", transcript: lines.map(({ text, speaker, start }) => ({ text, speaker, start })) }] : [];
}

$("ask").onsubmit = async (event) => {
  event.preventDefault();
  const [history, text, answer] = [messages, $("question").value, element("p", { dir: "auto", className: "answer" })];
  $("answers").append(element("p", { dir: "auto", className: "question" }, text), answer);
  [$("question").value, $("send").disabled] = ["", true];
  try {
    const asked = { role: "user", content: text };
    const [first, ...rest] = [...history, asked];
    const opening = { role: "user", content: [...(await recordingParts()), { type: "text", text: first.content }] };
    const body = JSON.stringify({ messages: [opening, ...rest], stream: true });
    for await (const chunk of events("v1/chat/completions", body, asking.signal)) answer.append(chunk.choices[0].delta.content ?? "");
    history.push(asked, { role: "assistant", content: answer.textContent });
  } catch (error) {
    answer.after(element("p", { className: "error" }, error.message));
    if (history === messages) $("question").value ||= text;
  } finally {
    $("send").disabled = false;
  }
};
