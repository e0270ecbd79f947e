import "./forms.js";
import "./lyrics.js";
import { follow } from "./live.js";

// The cookie has the token by now, so it need not stay in the history, nor in an address that is copied.
const address = new URL(location);
if (address.searchParams.has("token") || address.searchParams.has("ticket")) {
  address.searchParams.delete("token");
  address.searchParams.delete("ticket");
  history.replaceState(null, "", address);
}
document.getElementById("controls").disabled = false;
document.querySelector(":target")?.focus({ preventScroll: true }); // Firefox tried while it was disabled
follow();
