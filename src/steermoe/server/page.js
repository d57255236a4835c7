// Whatever the server sends is put into the page as text, never as markup.
const $ = (id) => document.getElementById(id);
// A question about one turn up to this size goes with the audio itself; any other, with the transcript.
const [CLIP_SECONDS, CLIP_BYTES] = [30, 20e6];
let current = { lines: [], messages: [], stop: new AbortController() };
let recorder;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(text, failed = false) {
  Object.assign($("status"), { textContent: text, className: failed ? "error" : "" });
}

async function* events(path, body, signal) {
  const headers = $("key").value ? { Authorization: `Bearer ${$("key").value}` } : {};
  const response = await fetch(path, { method: "POST", body, headers, signal });
  if (response.status === 401) $("locked").hidden = false;
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error?.message ?? `The server answered ${response.status}.`);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const blocks = (rest + part.value).split("\n\n");
    rest = blocks.pop();
    for (const data of blocks.map((block) => block.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The connection was lost.");
}

function marked(text, before) {
  const words = (whole) => [...new Intl.Segmenter(undefined, { granularity: "word" }).segment(whole)];
  const left = words(before ?? text).map((word) => word.segment.toLowerCase());
  return words(text).map(({ segment, isWordLike }) => {
    const place = left.indexOf(segment.toLowerCase());
    if (place >= 0) left.splice(place, 1);
    if (place >= 0 || !isWordLike) return segment;
    $("legend").hidden = false;
    return element("mark", { title: `First pass: ${before}` }, segment);
  });
}

function showLine(line) {
  const clock = new Date(line.start * 1000).toISOString().slice(line.start < 3600 ? 14 : 12, 19);
  const play = () => Object.assign($("player"), { currentTime: line.start }).play();
  const speaker = line.speaker ? [element("b", {}, line.speaker)] : [];
  const text = element("span", { dir: "auto" }, ...marked(line.text, line.first_pass));
  line.button = element("button", { onclick: play }, element("time", {}, clock), ...speaker, text);
  $("lines").append(element("li", {}, line.button));
}

function offer(name, files) {
  for (const [ending, text] of Object.entries(files)) {
    const href = URL.createObjectURL(new Blob([text]));
    $("downloads").append(element("a", { href, download: `${name.replace(/\.[^.]*$/, "")}.${ending}` }, `Download .${ending}`));
  }
}

async function transcribe(file) {
  current.stop.abort();
  const job = (current = { file, lines: [], messages: [], stop: new AbortController() });
  for (const url of [$("player").src, ...[...$("downloads").children].map((link) => link.href)]) URL.revokeObjectURL(url);
  for (const id of ["lines", "downloads", "answers"]) $(id).replaceChildren();
  $("player").src = URL.createObjectURL(file);
  [$("result").hidden, $("legend").hidden, $("send").disabled] = [false, true, true];
  const form = new FormData();
  const speakers = $("speakers").checked;
  const fields = { file, stream: true, language: $("language").value, "include[]": "subtitles" };
  for (const [name, value] of Object.entries(fields)) form.append(name, value);
  for (const word of $("keywords").value.split(/[,，、]/)) form.append("keywords[]", word);
  if (speakers) form.append("response_format", "diarized_json");
  say(`Transcribing ${file.name}…`);
  try {
    for await (const event of events("v1/audio/transcriptions", form, job.stop.signal)) {
      if (event.type === (speakers ? "transcript.text.segment" : "transcript.text.delta")) {
        job.lines.push({ text: event.delta?.trim(), ...event });
        showLine(job.lines.at(-1));
      } else if (event.type === "transcript.text.done") {
        const txt = job.lines.map(({ speaker, text }) => `${speaker ? `${speaker}: ` : ""}${text}\n`).join("");
        if (event.text) offer(file.name, { ...event.subtitles, txt });
        say(event.text ? `${file.name}: done. Choose a line to play it.` : `${file.name}: no speech was found.`);
        if (event.warning) say(`${file.name}: done, but ${event.warning}.`, true);
      }
    }
  } catch (error) {
    job.file = job.lines.length ? file : null;
    if (job === current) say(error.message, true);
  } finally {
    if (job === current) $("send").disabled = false;
  }
}

async function recordingPart({ file, lines }) {
  if (!file) return [];
  if (lines.length > 1 || $("player").duration > CLIP_SECONDS || file.size > CLIP_BYTES) {
    return lines.length ? [{ type: "transcript", transcript: lines.map(({ text, speaker }) => ({ text, speaker })) }] : [];
  }
  const url = await new Promise((done) => Object.assign(new FileReader(), { onload: (e) => done(e.target.result) }).readAsDataURL(file));
  return [{ type: "input_audio", input_audio: { data: url.slice(url.lastIndexOf(",") + 1) } }];
}

async function ask(event) {
  event.preventDefault();
  const [job, text, answer] = [current, $("question").value, element("p", { dir: "auto", className: "answer" })];
  $("answers").append(element("p", { dir: "auto", className: "question" }, text), answer);
  [$("question").value, $("send").disabled] = ["", true];
  try {
    const asked = { role: "user", content: [...(job.messages.length ? [] : await recordingPart(job)), { type: "text", text }] };
    const body = JSON.stringify({ messages: [...job.messages, asked], stream: true });
    for await (const chunk of events("v1/chat/completions", body, job.stop.signal)) answer.append(chunk.choices[0].delta.content ?? "");
    job.messages.push(asked, { role: "assistant", content: answer.textContent });
  } catch (error) {
    Object.assign(answer, { textContent: error.message, className: "error" });
  } finally {
    if (job === current) $("send").disabled = false;
  }
}

async function record() {
  if (recorder?.state === "recording") return recorder.stop();
  const show = (on) => Object.assign($("record"), { textContent: on ? "Stop" : "Record", ariaPressed: on });
  $("record").disabled = true;
  try {
    recorder = new MediaRecorder(await navigator.mediaDevices.getUserMedia({ audio: true }));
  } catch (error) {
    return say(`The microphone cannot be used; browsers allow it on localhost and https. (${error.message})`, true);
  } finally {
    $("record").disabled = false;
    $("record").focus();
  }
  recorder.ondataavailable = ({ data }) => {
    for (const track of recorder.stream.getTracks()) track.stop();
    show(false);
    transcribe(new File([data], "recording", { type: data.type }));
  };
  recorder.start();
  show(true);
  say("Recording…");
}

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  if (target.files.length) transcribe(target.files[0]);
  target.value = "";
};
$("record").onclick = record;
$("ask").onsubmit = ask;
$("player").ontimeupdate = ({ target: { currentTime } }) => {
  for (const { button, start, end } of current.lines) button.ariaCurrent = start <= currentTime && currentTime < end ? "true" : null;
};
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop" && event.dataTransfer.files.length) transcribe(event.dataTransfer.files[0]);
  });
}
fetch("v1/models").then((response) => ($("locked").hidden = response.status !== 401));
