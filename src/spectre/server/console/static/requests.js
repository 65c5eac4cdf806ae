import { localize } from "./times.js";

export class SignedOut extends Error {}

// A host's own sign-in may redirect in place of a 401.
export async function ask(address, { patience = 8000, ...options } = {}) {
  const headers = { "Spectre-Console": "1" };
  const response = await fetch(address, { ...options, headers, redirect: "manual", signal: AbortSignal.timeout(patience) });
  if (response.status === 401 || response.type === "opaqueredirect") throw new SignedOut();
  return response;
}

export async function documentOf(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localize(page);
  return page;
}
