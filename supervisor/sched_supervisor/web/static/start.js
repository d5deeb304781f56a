// Runs before the first paint, so that the chosen theme never flashes and the token leaves the address bar.

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
{
  const address = new URL(location);
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
