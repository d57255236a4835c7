// Requests to the server, with the API key.
import { $ } from "./dom.js";

export async function request(path, options = {}) {
  const key = $("key").value;
  const wrong = new Error(key ? "This API key is wrong." : "This server needs an API key.");
  if (/[^ -~]/.test(key)) throw wrong;
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status !== 401) throw new Error((await response.json().catch(() => ({}))).error?.message ?? `The server answered ${response.status}.`);
  $("locked").hidden = false;
  throw wrong;
}

export async function* events(path, body, signal) {
  const reader = (await request(path, { method: "POST", body, signal })).body.pipeThrough(new TextDecoderStream()).getReader();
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

export async function openSocket(path) {
  await request("v1/models"); // a socket that is refused does not tell why
  const key = encodeURIComponent($("key").value).replace(/[()]/g, escape);
  const address = new URL(path, location.href.replace(/^http/, "ws"));
  const socket = new WebSocket(address, ["realtime", ...(key ? [`openai-insecure-api-key.${key}`] : [])]);
  return new Promise((opened, refused) => {
    socket.onopen = () => opened(socket);
    socket.onerror = () => refused(new Error("The server is busy, or a proxy does not pass WebSockets on."));
  });
}

export function base64(blob) {
  const onload = (done) => ({ target: { result } }) => done(result.slice(result.lastIndexOf(",") + 1));
  return new Promise((done) => Object.assign(new FileReader(), { onload: onload(done) }).readAsDataURL(blob));
}
