// Runs before the first paint, so that neither the wrong theme nor the wrong zone's times flash,
// and the token leaves the address bar.

{
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("theme") ?? "";

  const address = new URL(location);
  address.searchParams.delete("token");
  // The link in the log has no prefix, and the cookie is sent only under it.
  if (!address.pathname.startsWith(root.dataset.root) && `${address.pathname}/` !== root.dataset.root) {
    address.pathname = root.dataset.root + address.pathname.slice(1);
  }
  history.replaceState(null, "", address);

  // The server learns the reader's zone from a cookie, and live.js then fetches the page again.
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `sched_zone=${encodeURIComponent(zone)}`;
  if (zone !== root.dataset.zone && !document.cookie.split("; ").includes(cookie)) {
    document.cookie = `${cookie}; Path=/; SameSite=Lax; Max-Age=31536000${location.protocol === "https:" ? "; Secure" : ""}`;
    root.dataset.wrongZone = "";
  }
}
