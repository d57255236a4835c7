// What the user has chosen above the transcript.
import { request } from "./api.js";
import { $, element, say } from "./dom.js";

export function settings() {
  const keywords = $("keywords").value.split(/[,;，；、\n]/).map((word) => word.trim());
  const speakers = $("speakers").checked;
  return { language: $("language").value, keywords: keywords.filter(Boolean), speakers, count: speakers && $("count").value };
}

async function listLanguages() {
  const { data } = await (await request("v1/languages")).json();
  const options = data.map(({ code, name }) => element("option", { value: code }, name[0].toUpperCase() + name.slice(1)));
  if ($("language").length === 1) $("language").append(...options.sort((one, other) => one.text.localeCompare(other.text)));
}

const complain = (error) => say(error.message, true);
$("key").onchange = () => listLanguages().then(() => $("status").textContent.includes("API key") && say(""), complain);
$("speakers").onchange = ({ target }) => ($("counted").hidden = !target.checked);
listLanguages().catch(complain);
