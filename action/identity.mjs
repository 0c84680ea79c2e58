// Renews the identity tokens that GitHub gave this job, which last about five minutes.
// Each repair starts a new engine, and that engine trades the token for cloud credentials again.

import { readFileSync, writeFileSync } from "node:fs";
import { workflowCommand } from "./runner.mjs";

/** The variables that hold a token, and those that name a file with one. */
const TOKEN_VARIABLES = ["ARM_OIDC_TOKEN"];
const FILE_VARIABLES = [
  "AWS_WEB_IDENTITY_TOKEN_FILE",
  "ARM_OIDC_TOKEN_FILE_PATH",
  "AZURE_FEDERATED_TOKEN_FILE",
];
const REQUEST_LIMIT_MS = 5000;

/**
 * Rewrites the files, and sets the variables of this process. A failure is only a warning, since
 * most jobs have nothing to repair, and `recover` says so if it cannot sign in.
 * @returns {Promise<void>}
 */
export async function renewIdentityTokens() {
  for (const name of [...TOKEN_VARIABLES, ...FILE_VARIABLES]) {
    try {
      await renew(name);
    } catch (error) {
      workflowCommand("warning title=tfbelay", `cannot renew the identity token of ${name}. ${error}`);
    }
  }
}

/**
 * @param {string} name
 * @returns {Promise<void>}
 */
async function renew(name) {
  const value = process.env[name];
  if (!value) {
    return;
  }
  const namesFile = FILE_VARIABLES.includes(name);
  const audience = audienceOfOwnToken(namesFile ? readIfPossible(value) : value);
  if (audience === undefined) {
    return;
  }
  const token = await requestToken(audience);
  workflowCommand("add-mask", token);
  if (namesFile) {
    // In place, because a backend's settings may name the same file.
    writeFileSync(value, token);
  } else {
    process.env[name] = token;
  }
}

/**
 * A login action's clean-up may have deleted the file, which leaves nothing to renew.
 * @param {string} path
 * @returns {string}
 */
function readIfPossible(path) {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

/**
 * @param {string} token
 * @returns {string | undefined} Nothing for a token that GitHub did not give to this workflow run, such as
 * that of a runner's pod. Replacing that one would change who the engine signs in as.
 */
function audienceOfOwnToken(token) {
  try {
    const claims = JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString());
    const isOwn = claims.run_id !== undefined && claims.run_id === process.env.GITHUB_RUN_ID;
    return isOwn && typeof claims.aud === "string" ? claims.aud : undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {string} audience
 * @returns {Promise<string>}
 */
async function requestToken(audience) {
  const { ACTIONS_ID_TOKEN_REQUEST_URL: address, ACTIONS_ID_TOKEN_REQUEST_TOKEN: bearer } = process.env;
  if (!address || !bearer) {
    throw new Error("Give the job the permission `id-token: write`.");
  }
  const url = new URL(address);
  url.searchParams.set("audience", audience);
  const response = await fetch(url, {
    headers: { Authorization: `Bearer ${bearer}` },
    signal: AbortSignal.timeout(REQUEST_LIMIT_MS),
  });
  // The parser's own error would quote the answer, which may hold a token.
  const answer = /** @type {{ value?: unknown } | null} */ (await response.json().catch(() => null));
  if (!response.ok || typeof answer?.value !== "string") {
    throw new Error(`GitHub answered HTTP ${response.status}, with no token.`);
  }
  return answer.value;
}
