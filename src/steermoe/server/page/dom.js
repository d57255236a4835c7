// Whatever the server sends is put into the page as text, never as markup.
export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(text, failed = false) {
  Object.assign($("status"), { textContent: text, className: failed ? "error" : "" });
}

export function clock(seconds) {
  return new Date(seconds * 1000).toISOString().slice(seconds < 3600 ? 14 : 12, 19);
}
