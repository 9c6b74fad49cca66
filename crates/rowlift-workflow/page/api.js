// The token goes in a header and never in a cookie, so no other site can make the browser send it.

const TOKEN = "rowlift-token";

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {Failure} failure
   */
  constructor(status, failure) {
    super(failure.message);
    this.status = status;
    this.failure = failure;
  }
}

/** @param {string} token */
export function useToken(token) {
  sessionStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/**
 * @template T
 * @param {string} path
 * @param {object} [body] With one, the request is a POST.
 * @returns {Promise<T>}
 */
export async function ask(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {},
    body: body ? JSON.stringify(body) : null,
    signal: AbortSignal.timeout(30_000),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/** @param {string} name */
export const pathOf = (name) => `workflows/${encodeURIComponent(name)}`;
