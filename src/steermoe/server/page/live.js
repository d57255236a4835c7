// Captions from the microphone, which is recorded meanwhile so that it can be played and transcribed again.
import { openSocket } from "./api.js";
import * as transcript from "./transcript.js";

const ABOUT = "conversation.item.input_audio_transcription";

async function openMicrophone() {
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: true });
  } catch (error) {
    throw new Error(`The microphone cannot be used; browsers allow it on localhost and https. (${error.message})`);
  }
}

function caption(lines, { type, item_id: id, transcript: text, ...times }) {
  const changes = {
    "input_audio_buffer.speech_started": { start: times.audio_start_ms / 1000, text: "" },
    "input_audio_buffer.speech_stopped": { end: times.audio_end_ms / 1000 },
    "steermoe.transcription.partial": { text, partial: true },
    [`${ABOUT}.completed`]: { text, partial: false },
    "steermoe.transcription.revised": { text, first_pass: lines[id]?.text },
  };
  if (type in changes) transcript.show(Object.assign((lines[id] ??= { start: 0 }), changes[type]));
}

// Resolves when the server has said all; with what went wrong, if anything did.
function follow(socket) {
  const lines = {};
  return new Promise((done) => {
    socket.onclose = () => done("The connection was lost.");
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "error" || event.type === "steermoe.finished") done(event.error?.message);
      else caption(lines, event);
    };
  });
}

// Returns `stop`, and a promise of the recording. If the captions fail, it says so and records on.
export async function listen({ language, keywords }, began, failed) {
  const stream = await openMicrophone();
  const [context, recorder] = [new AudioContext(), new MediaRecorder(stream)];
  const release = () => [context.close(), ...stream.getTracks().map((track) => track.stop())];
  let socket;
  try {
    await context.audioWorklet.addModule("page/capture.js");
    socket = await openSocket("v1/realtime?intent=transcription");
  } catch (error) {
    release();
    throw error;
  }
  const send = (event) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(event));
  const input = { format: { type: "audio/pcm", rate: context.sampleRate }, transcription: { language, keywords } };
  send({ type: "session.update", session: { audio: { input }, include: ["steermoe.partials", "steermoe.revisions"] } });
  began();
  const captioned = follow(socket).then((failure) => [socket.close(), failure && failed(failure)]);
  const capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
  capture.port.onmessage = ({ data }) => {
    send({ type: "input_audio_buffer.append", audio: btoa(Array.from(new Uint8Array(data.buffer), (byte) => String.fromCharCode(byte)).join("")) });
  };
  context.createMediaStreamSource(stream).connect(capture);
  recorder.start();
  const recording = new Promise((done) => (recorder.ondataavailable = done)).then(async ({ data }) => {
    release();
    send({ type: "steermoe.finish" });
    await captioned;
    return new File([data], "recording", { type: data.type });
  });
  return { stop: () => recorder.stop(), recording };
}
