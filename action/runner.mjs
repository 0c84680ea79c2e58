// How an action talks to GitHub's runner: inputs, variables, the PATH and errors.

import { randomUUID } from "node:crypto";
import { appendFileSync } from "node:fs";

/**
 * @param {string} name A variable that the runner sets for every step.
 * @returns {string}
 */
export function runnerVariable(name) {
  const value = process.env[name];
  if (!value) {
    throw new Error(`${name} is not set. This program must run as a step of a GitHub workflow.`);
  }
  return value;
}

/**
 * @param {string} name
 * @returns {string} Empty if the workflow gives none.
 */
export function input(name) {
  return (process.env[`INPUT_${name.toUpperCase()}`] ?? "").trim();
}

/**
 * @param {string} name
 * @returns {string} "true" or "false". Empty if the workflow gives none, as with an unset `${{ vars.NAME }}`.
 */
export function booleanInput(name) {
  const value = input(name).toLowerCase();
  if (!["", "true", "false"].includes(value)) {
    throw new Error(`the input ${name} must be true or false, and is "${input(name)}".`);
  }
  return value;
}

/**
 * Sets a variable for all later steps. No value can guess the delimiter, so any value stays text.
 * @param {string} name
 * @param {string} value
 * @returns {void}
 */
export function exportVariable(name, value) {
  const end = randomUUID();
  appendFileSync(runnerVariable("GITHUB_ENV"), `${name}<<${end}\n${value}\n${end}\n`);
}

/**
 * Puts a directory first on the PATH of all later steps.
 * @param {string} directory
 * @returns {void}
 */
export function prependPath(directory) {
  appendFileSync(runnerVariable("GITHUB_PATH"), `${directory}\n`);
}

/**
 * The text is escaped because it can quote an input.
 * @param {"error title=tfbelay" | "warning title=tfbelay" | "add-mask"} command
 * @param {string} text
 * @returns {void}
 */
export function workflowCommand(command, text) {
  const escaped = text.replaceAll("%", "%25").replaceAll("\r", "%0D").replaceAll("\n", "%0A");
  console.log(`::${command}::${escaped}`);
}

/**
 * Fails the step with one annotation.
 * @param {unknown} error
 * @returns {void}
 */
export function fail(error) {
  workflowCommand("error title=tfbelay", error instanceof Error ? error.message : String(error));
  process.exitCode = 1;
}
