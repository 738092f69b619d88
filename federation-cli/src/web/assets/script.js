// Keeps a page's figures fresh, keeps what was typed, and opens questions as dialogs. Every page works without it.

const REFRESH_MS = 2000;
const LOADING_MS = 500;
/** By then, what an action did may have been undone. */
const NOTICE_MS = 10000;
const TIMEOUT_MS = 15000;
const STALE_SECONDS = 20;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let readAt = Date.now() - Number(main.dataset.age) * 1000;
/** Why the last refresh failed, if it did. */
let fault = "";
let isFrozen = false;
/** A click is lost if its target moves between press and release. */
let isPressing = false;

/** @param {string} url */
async function load(url) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(url, { headers: { "X-Refresh": "1" }, signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { status: response.status, page };
}

/** What makes a node the same one in the next rendering. @param {Node} node */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const names = ["id", "action", "name", ...(node.matches("a") ? ["href"] : [])];
  return [node.nodeName, ...names.map((name) => node.getAttribute(name))].join(" ");
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return !!selection && !selection.isCollapsed && selection.containsNode(node, true);
}

/** The fields in which the viewer has typed. @type {Set<Node>} */
const edited = new Set();

/** Whether removing or moving the node would take something from the viewer. @param {Node} node */
function isInUse(node) {
  return isSelected(node) || [document.activeElement, ...edited].some((it) => node.contains(it));
}

/** @param {Node} node @param {Node} fresh */
function patch(node, fresh) {
  if (!(node instanceof Element && fresh instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue && !isSelected(node)) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.matches("[data-keep], [aria-busy]") || edited.has(node) || node.isEqualNode(fresh)) return;
  // A form that is being filled in must go on naming what its viewer saw.
  if (node.matches("form") && [...edited].some((it) => node.contains(it))) return;
  if (node === document.activeElement && node.matches("input, textarea, select")) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  patchChildren(node, fresh);
}

/** @param {Element} parent @param {Element} fresh */
function patchChildren(parent, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const unmatched = new Map();
  for (const child of parent.childNodes) {
    const key = keyOf(child);
    if (!unmatched.get(key)?.push(child)) unmatched.set(key, [child]);
  }
  const wanted = Array.from(fresh.childNodes, (child) => {
    const old = unmatched.get(keyOf(child))?.shift();
    if (old) patch(old, child);
    return old ?? child;
  });
  for (const child of [...unmatched.values()].flat()) {
    if (!isInUse(child)) child.remove();
  }
  // A node that is in use stays where it is, and the others move around it.
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next || (child.parentNode === parent && isInUse(child))) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

let pointer = { x: -1, y: -1 };
/** The button that a refresh has put under the pointer in another's place. @type {{at: number, action?: string | null} | null} */
let swap = null;

function actionUnderPointer() {
  return document.elementFromPoint(pointer.x, pointer.y)?.closest("form.inline")?.getAttribute("action");
}

/** @param {string} text */
function warn(text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice warn", role: "alert", textContent: text });
  document.getElementById("message")?.replaceChildren(notice);
}

/** The fields that a viewer fills in. A token is never kept. @param {Element} form */
function typedFields(form) {
  const fields = form.querySelectorAll("input:not([type=hidden], [type=password]), textarea, select");
  return /** @type {HTMLInputElement[]} */ ([...fields]);
}

/** What tells a form from the others, whichever page shows it. @param {Element} form */
function nameOf(form) {
  const subjects = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[type=hidden]:not([name=seen], [name=snapshot])")]);
  return [form.getAttribute("action"), ...subjects.map((it) => it.value)].join(" ");
}

/** Until an action has succeeded, this tab keeps its form's text. So a refusal, a sign-in or a restart loses none. */
function restoreDraft() {
  if (document.querySelector("#message :is(.good, .warn)")) sessionStorage.removeItem("draft");
  /** @type {{name: string, values: [string, boolean][]} | null} */
  const draft = JSON.parse(sessionStorage.getItem("draft") ?? "null");
  const form = [...main.querySelectorAll("form")].find((it) => nameOf(it) === draft?.name);
  if (!form || !draft) return;
  sessionStorage.removeItem("draft");
  typedFields(form).forEach((field, at) => {
    [field.value, field.checked] = draft.values[at] ?? [field.value, field.checked];
    edited.add(field);
  });
}

async function refresh() {
  try {
    const { status, page } = await load(location.href);
    const fresh = page.querySelector("main");
    if (status === 401) fault = "You are signed out. Reload to sign in.";
    else if (!fresh || (status >= 500 && !fresh.hasAttribute("data-live"))) throw new Error();
    else if (!isFrozen && !isPressing) {
      const aimedAt = actionUnderPointer();
      patch(main, fresh);
      if (aimedAt && aimedAt !== actionUnderPointer()) swap = { at: Date.now(), action: actionUnderPointer() };
      if (performance.now() > NOTICE_MS) document.querySelector("#message .good")?.remove();
      document.title = page.title;
      readAt = Date.now() - Number(fresh.dataset.age) * 1000;
      fault = "";
    }
  } catch {
    fault = "The dashboard is not answering.";
  }
}

async function keepFresh() {
  while (main.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, main.hasAttribute("data-loading") ? LOADING_MS : REFRESH_MS));
    if (!document.hidden && !isFrozen) await refresh();
    showAge();
  }
}

/** The two largest units, as the server writes them. @param {number} seconds */
function span(seconds) {
  const [m, h, d] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (d) return `${d}d ${h % 24}h`;
  if (h) return `${h}h ${m % 60}m`;
  return m ? `${m}m ${seconds % 60}s` : `${seconds}s`;
}

/** @param {string} selector @param {string} text */
function write(selector, text) {
  const element = document.querySelector(selector);
  if (element && element.textContent !== text && !isSelected(element)) element.textContent = text;
}

function showAge() {
  const seconds = Math.max(0, Math.round((Date.now() - readAt) / 1000));
  const isStale = fault !== "" || (seconds >= STALE_SECONDS && main.hasAttribute("data-live"));
  write("#age", `Read ${span(seconds)} ago`);
  write("#stale strong", fault || (isFrozen ? "Refreshing is stopped." : "Some figures are out of date."));
  write("#stale span", `What you see was read ${span(seconds)} ago.`);
  document.querySelector("#stale p")?.toggleAttribute("hidden", !isStale);
}

/** Shows the link's question over this page, or else follows it. @param {HTMLAnchorElement} link */
async function ask(link) {
  const form = await load(link.href).then(
    ({ page }) => page.getElementById("confirmation"),
    () => null,
  );
  if (!form) return location.assign(link.href);
  if (document.querySelector("dialog")) return;
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "question");
  dialog.addEventListener("close", () => dialog.remove());
  dialog.append(form);
  dialog.showModal();
}

/** Without HTTPS there is no clipboard, and the command is only selected. @param {Element} button */
async function copy(button) {
  const code = /** @type {Element} */ (button.previousElementSibling);
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    getSelection()?.selectAllChildren(code);
  }
}

document.addEventListener("click", (event) => {
  const control = event.target instanceof Element && event.target.closest("a, button");
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (swap?.action && event.detail > 0 && swap.action === control.closest("form")?.getAttribute("action")) {
    event.preventDefault();
    swap = null;
    warn("The page has changed under the pointer, so nothing was done. Check the button, and press it again.");
  } else if (control instanceof HTMLAnchorElement && control.matches("[data-dialog]")) {
    event.preventDefault();
    void ask(control);
  } else if (control.matches("dialog [data-close]")) {
    event.preventDefault();
    control.closest("dialog")?.close();
  } else if (control.matches("[data-copy]")) {
    void copy(control);
  } else if (control.id === "freeze") {
    isFrozen = !isFrozen;
    control.textContent = isFrozen ? "Refresh again" : "Stop refreshing";
  }
});

// A second click must not repeat an action.
document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.hasAttribute("aria-busy")) event.preventDefault();
  else if (form.getAttribute("method") === "post") form.setAttribute("aria-busy", "true");
  const values = typedFields(form).map((it) => [it.value, it.checked]);
  if (form.closest("footer")) sessionStorage.clear();
  else if (values.length > 0 && form.matches("[method=post]:not(:has([type=password]))")) {
    sessionStorage.setItem("draft", JSON.stringify({ name: nameOf(form), values }));
  }
});

// Back may restore this page as it was left.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.activeElement?.matches("input, textarea, select")) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});

document.addEventListener("input", (event) => edited.add(/** @type {Node} */ (event.target)));
for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu", "keydown"]) {
  addEventListener(type, () => (isPressing = type === "pointerdown"));
}
addEventListener("pointermove", ({ clientX: x, clientY: y }) => {
  // A viewer who moves it after a second has seen the change.
  if (swap && (x !== pointer.x || y !== pointer.y) && Date.now() - swap.at > 1000) swap = null;
  pointer = { x, y };
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !isFrozen && main.hasAttribute("data-live")) void refresh().then(showAge);
});

document.documentElement.classList.add("has-script");
void keepFresh();
restoreDraft();
