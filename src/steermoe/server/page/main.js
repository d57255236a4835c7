// From a file or the microphone to a transcript. What is on the page stays until there is something to replace it.
import { events } from "./api.js";
import { forget } from "./chat.js";
import { $, clock, say } from "./dom.js";
import { listen } from "./live.js";
import { settings } from "./settings.js";
import * as transcript from "./transcript.js";

let chosen; // the file that was last given, whether or not it could be transcribed
let running;
let microphone;

function busy(on, again = "Transcribe again") {
  $("progress").removeAttribute("value");
  [$("progress").hidden, $("cancel").hidden] = [!on, !on];
  Object.assign($("again"), { hidden: on || !chosen, textContent: again });
}

function formFor(file, { language, keywords, speakers, count }) {
  const form = new FormData();
  const fields = { file, stream: true, language, "include[]": "subtitles", response_format: speakers && "diarized_json", speaker_count: count };
  for (const [name, value] of Object.entries(fields)) if (value) form.append(name, value);
  for (const word of keywords) form.append("keywords[]", word);
  return form;
}

async function transcribe(file) {
  if (microphone) return say("Stop the recording first.", true);
  running?.abort();
  const [job, wanted] = [(running = new AbortController()), settings()];
  let [begun, again] = [false];
  const begin = () => {
    if (file !== transcript.shown.file) forget();
    transcript.begin(file);
    begun = true;
  };
  chosen = file;
  busy(true);
  say(`Transcribing ${file.name}…`);
  try {
    for await (const event of events("v1/audio/transcriptions", formFor(file, wanted), job.signal)) {
      if (!begun) begin();
      if (event.type === (wanted.speakers ? "transcript.text.segment" : "transcript.text.delta")) {
        transcript.show({ text: event.delta?.trim(), ...event });
        if (event.duration) Object.assign($("progress"), { max: event.duration, value: event.end });
        say(`Transcribing ${file.name}: ${clock(event.end)}${event.duration ? ` of ${clock(event.duration)}` : ""}`);
      } else if (event.type === "transcript.text.done") {
        transcript.offer(file.name, event.subtitles);
        say(`${file.name}: ${event.text ? "done" : "no speech was found"}${event.warning ? `, but ${event.warning}` : ""}.`, event.warning);
      }
    }
  } catch (error) {
    if (job !== running) return;
    if (begun) transcript.offer(file.name);
    say(job.signal.aborted ? `${file.name}: cancelled.` : error.message, !job.signal.aborted);
    again = "Try again";
  }
  busy(false, again);
}

async function record() {
  if (microphone) {
    $("record").disabled = true;
    return microphone.stop();
  }
  const pressed = (on) => Object.assign($("record"), { textContent: on ? "Stop" : "Record", ariaPressed: on, disabled: false }).focus();
  let failure;
  const began = () => {
    running?.abort();
    running = chosen = null;
    forget();
    transcript.begin(null);
    busy(false);
    say("Recording…");
  };
  $("record").disabled = true;
  try {
    microphone = await listen(settings(), began, (cause) => say(`${(failure = cause)} The recording goes on, without captions.`, true));
    pressed(true);
    transcript.attach((chosen = await microphone.recording));
    transcript.offer(chosen.name);
    say(failure ? `${failure} The recording is kept, and can be transcribed again.` : "The recording is done.", failure);
    busy(false);
  } catch (error) {
    say(error.message, true);
  }
  microphone = null;
  pressed(false);
}

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  if (target.files.length) transcribe(target.files[0]);
  target.value = "";
};
$("record").onclick = record;
$("cancel").onclick = () => running.abort();
$("again").onclick = () => transcribe(chosen);
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop" && event.dataTransfer.files.length) transcribe(event.dataTransfer.files[0]);
  });
}
