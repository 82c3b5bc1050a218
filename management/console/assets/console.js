// Keeps a page fresh, opens forms in a dialog, and remembers the theme. Every page works without it.
"use strict";

(() => {
  const REFRESH_MS = 2000;
  /** A refresh that takes longer counts as the broker not answering. */
  const PATIENCE_MS = 8000;
  const THEMES = ["auto", "light", "dark"];

  /** @param {string} id */
  const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

  /**
   * Asks the broker. It gives a script the target of a redirect in place of the redirect, and that is followed here.
   * @param {string} url
   * @param {RequestInit} options
   * @returns {Promise<{ok: boolean, page: Document} | null>} Nothing if the browser is now leaving the page.
   */
  async function ask(url, options) {
    const response = await fetch(url, { ...options, headers: { "Warren-Script": "1" } });
    const next = response.headers.get("Location");
    if (response.status === 204 && next) {
      location.assign(next);
      return null;
    }
    return { ok: response.ok, page: new DOMParser().parseFromString(await response.text(), "text/html") };
  }

  /** @param {Document} page The answer to a request that failed. */
  function reason(page) {
    const note = page.querySelector("main .note") || page.body;
    return (note.textContent || "").trim().slice(0, 4000);
  }

  /** @param {Node} node */
  const identity = (node) => node.nodeName + (node instanceof Element ? node.id || node.getAttribute("data-key") || "" : "");

  /**
   * Makes a node like its fresh copy by changing only what differs, so that focus and scroll stay. Forms are the
   * user's, and are left alone.
   * @param {Node} node
   * @param {Node} fresh
   */
  function morph(node, fresh) {
    if (node instanceof HTMLFormElement || node.isEqualNode(fresh)) return;
    if (!(node instanceof Element && fresh instanceof Element)) {
      node.nodeValue = fresh.nodeValue;
      return;
    }
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);

    /** @type {Map<string, ChildNode[]>} */
    const spare = new Map();
    for (const child of node.childNodes) {
      const alike = spare.get(identity(child)) || [];
      alike.push(child);
      spare.set(identity(child), alike);
    }
    const wanted = [...fresh.childNodes].map((child) => {
      const kept = (spare.get(identity(child)) || []).shift();
      if (kept) morph(kept, child);
      return kept || child;
    });
    for (const unwanted of spare.values()) unwanted.forEach((child) => child.remove());
    wanted.forEach((child, index) => {
      if (node.childNodes[index] !== child) node.insertBefore(child, node.childNodes[index] || null);
    });
  }

  let paused = false;
  let freshAt = new Date();

  /** @param {string} trouble Why the page is out of date. Empty if it is not. */
  function showState(trouble) {
    const since = `This page shows how things stood at ${freshAt.toLocaleTimeString()}, and keeps trying.`;
    const text = trouble && `${trouble} ${since}`;
    if (byId("outage").textContent !== text) byId("outage").textContent = text;
    byId("outage").hidden = !trouble;
    document.body.classList.toggle("stale", Boolean(trouble));
    byId("pulse").textContent = paused ? "Paused" : trouble ? "Stale" : "Live";
    byId("pulse").className = `plain ${paused ? "" : trouble ? "bad" : "good"}`;
  }

  async function refresh() {
    const selection = getSelection();
    const selecting = selection && !selection.isCollapsed && byId("main").contains(selection.anchorNode);
    if (paused || selecting || document.hidden) return;
    const patience = new AbortController();
    setTimeout(() => patience.abort(), PATIENCE_MS);
    try {
      const answer = await ask(location.href, { signal: patience.signal });
      if (!answer) return;
      const fresh = answer.ok && answer.page.getElementById("main");
      if (fresh) {
        const focused = document.activeElement;
        morph(byId("main"), fresh);
        // A row that changed places was taken out of the page for a moment.
        if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
        freshAt = new Date();
      }
      showState(fresh ? "" : reason(answer.page));
    } catch (_) {
      showState("The broker is not answering.");
    }
  }

  async function keepFresh() {
    for (;;) {
      await new Promise((resume) => setTimeout(resume, REFRESH_MS));
      await refresh();
    }
  }

  /**
   * Shows the form of the page that a link leads to. If that page has none, it says why, so the browser goes there.
   * @param {HTMLAnchorElement} link
   */
  async function openDialog(link) {
    document.body.setAttribute("aria-busy", "true");
    const answer = await ask(link.href, {}).catch(() => undefined);
    document.body.removeAttribute("aria-busy");
    if (answer === null) return;
    const form = answer && answer.ok && answer.page.querySelector("main form");
    if (!answer || !form) return location.assign(link.href);
    const title = document.createElement("h2");
    title.id = "dialog-title";
    title.textContent = (answer.page.querySelector("h1") || link).textContent;
    const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
    dialog.replaceChildren(title, form);
    if (!dialog.open) dialog.showModal();
  }

  /**
   * Sends a form, and shows a refusal inside it, so that what was typed is not lost.
   * @param {HTMLFormElement} form
   */
  async function send(form) {
    if (form.hasAttribute("aria-busy")) return;
    const note = /** @type {HTMLElement} */ (form.querySelector(".note"));
    form.setAttribute("aria-busy", "true");
    note.hidden = true;
    const body = new URLSearchParams();
    new FormData(form).forEach((value, name) => body.append(name, String(value)));
    try {
      const answer = await ask(form.getAttribute("action") || "", { method: "POST", body });
      if (!answer) return;
      note.textContent = reason(answer.page);
    } catch (_) {
      note.textContent = "The broker did not answer, so this may or may not have been done.";
    }
    note.hidden = false;
    note.scrollIntoView({ block: "nearest" });
    form.removeAttribute("aria-busy");
  }

  /** @param {string} theme */
  function showTheme(theme) {
    document.documentElement.dataset.theme = theme;
    const button = document.getElementById("theme");
    if (button) button.textContent = `Theme: ${theme}`;
  }

  const theme = () => localStorage.getItem("warren-theme") || THEMES[0];

  document.addEventListener("click", (event) => {
    if (!(event.target instanceof Element) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const link = event.target.closest("a[data-dialog]");
    const dialog = event.target.closest("dialog");
    if (link instanceof HTMLAnchorElement) {
      event.preventDefault();
      openDialog(link);
    } else if (dialog && event.target.matches("[data-cancel]")) {
      event.preventDefault();
      dialog.close();
    } else if (event.target.id === "theme") {
      localStorage.setItem("warren-theme", THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length]);
      showTheme(theme());
    } else if (event.target.id === "pulse") {
      paused = !paused;
      showState("");
    }
  });

  document.addEventListener("submit", (event) => {
    if (event.target instanceof HTMLFormElement && event.target.matches(".form")) {
      event.preventDefault();
      send(event.target);
    }
  });

  // A chosen file goes into its form's text area, so that the form is sent like any other.
  document.addEventListener("change", async ({ target }) => {
    if (!(target instanceof HTMLInputElement && target.form && target.files && target.files.length)) return;
    const area = target.form.querySelector("textarea");
    if (area) area.value = await target.files[0].text();
  });

  document.addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
    if (event.key === "/" && !typing && search instanceof HTMLElement) {
      event.preventDefault();
      search.focus();
    }
  });

  // A page that the browser kept for its Back button may show a form that is still being sent.
  addEventListener("pageshow", (event) => event.persisted && location.reload());

  document.addEventListener("DOMContentLoaded", () => {
    showTheme(theme());
    document.querySelectorAll("[data-scripted]").forEach((element) => element.removeAttribute("hidden"));
    if (document.getElementById("pulse")) keepFresh();
  });

  // Before the first paint, so that the other theme never flashes.
  showTheme(theme());
})();
