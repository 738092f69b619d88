// Keeps the overview current without a reload, which would drop the focus and any message.

const INTERVAL_MS = 5000;
const TIMEOUT_MS = 30000;

async function update() {
  const response = await fetch("/admin/live", { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  const latest = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const replacement = latest.getElementById(part.id);
    // A part that has the focus is left alone until the focus moves on.
    if (part.innerHTML !== replacement.innerHTML && !part.contains(document.activeElement)) {
      part.replaceChildren(...replacement.childNodes);
    }
  }
}

async function updateForEver() {
  if (!document.hidden) {
    document.getElementById("stale").hidden = await update().then(() => true, () => false);
  }
  setTimeout(updateForEver, INTERVAL_MS);
}

setTimeout(updateForEver, INTERVAL_MS);

// The second click of a double click may land on the next page, on whichever button is there.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});
