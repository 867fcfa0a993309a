// Keeps a page fresh by fetching it again and changing only what differs, so focus, selection and scroll survive.

const REFRESH_MS = 3000;
const AFTER_PRESS_MS = 600;
const DOUBLE_CLICK_MS = 1000;
const PATIENCE_MS = 15000;

const isSame = (old, fresh) => old.nodeName === fresh.nodeName && old.id === fresh.id;

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  // A form that someone may be typing in.
  if (old.hasAttribute("data-keep")) return;
  if (old.open) fresh.open = true;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const freshIds = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !freshIds.has(child.id)) child.remove();
  const children = [...fresh.childNodes];
  children.forEach((child, index) => {
    const present = old.childNodes[index];
    if (present && isSame(present, child)) patch(present, child);
    else old.insertBefore(child, present ?? null);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

function keepFresh(content, toggle) {
  const { url } = content.dataset;
  let isPaused = false;
  let isFetching = false;
  let timer;

  function show(text, colour) {
    toggle.textContent = text;
    toggle.className = `quiet ${colour}`;
  }

  async function refresh() {
    clearTimeout(timer);
    if (isPaused || isFetching || document.hidden) return;
    isFetching = true;
    try {
      const reply = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      if (isPaused) return;
      // The session is over or the job is gone, and the server has a page that says so.
      if (reply.status === 401 || reply.status === 404) return location.replace(url);
      const fresh = page.getElementById("content");
      if (!fresh) throw new Error(`HTTP ${reply.status}`);
      // Another tab has signed in as another tenant, whose name the header does not have.
      if (fresh.dataset.tenant !== content.dataset.tenant) return location.reload();
      patch(content, fresh);
      show("Live", "succeeded");
    } catch {
      if (!isPaused) show("Offline", "failed");
    } finally {
      isFetching = false;
      timer = setTimeout(refresh, REFRESH_MS);
    }
  }

  toggle.addEventListener("click", () => {
    isPaused = !isPaused;
    show(isPaused ? "Paused" : "Live", isPaused ? "canceled" : "succeeded");
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  show("Live", "succeeded");
  toggle.hidden = false;
  // A reload must not repeat a press that was refused.
  history.replaceState(null, "", url + location.hash);
  timer = setTimeout(refresh, document.querySelector("main > .notice") ? AFTER_PRESS_MS : REFRESH_MS);
}

let isPosting = false;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  const question = event.submitter?.dataset.confirm;
  if (isPosting || (question && !confirm(question))) return event.preventDefault();
  // The second click of a double click posts nothing. If the page stays, because it was stopped, a later click does.
  isPosting = true;
  setTimeout(() => {
    isPosting = false;
  }, DOUBLE_CLICK_MS);
});

// Back may bring a page as it was left, with the next page's filters typed into its form.
window.addEventListener("pageshow", (event) => {
  if (event.persisted) document.querySelector("form.filters")?.reset();
});

// On a narrow screen the open form would hide the jobs. It stays open beside a complaint about it.
if (matchMedia("(max-width: 980px)").matches && !document.querySelector("#list [role=alert]")) {
  document.getElementById("filters")?.removeAttribute("open");
}

const content = document.getElementById("content");
if (content) keepFresh(content, document.getElementById("live"));

// A link from another site arrives without the cookie; a request from this page carries it.
const next = document.querySelector("[data-recheck] [name=next]")?.value;
// If the request fails, as it does when the page is left meanwhile, the form stays.
const recheck = next && (await fetch(next, { method: "HEAD" }).catch(() => null));
if (recheck && recheck.status !== 401) location.replace(next);
