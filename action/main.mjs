// The action's first half. It installs tfbelay in a directory of this job, and sets the variables
// through which later steps find it in the engine's place. docs/ci/github-actions.md explains how.

import { execFileSync, spawnSync } from "node:child_process";
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  readlinkSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { delimiter, join } from "node:path";
import { download } from "./download.mjs";
import { booleanInput, exportVariable, fail, input, prependPath, runnerVariable } from "./runner.mjs";

/** The names under which step.sh can put tfbelay on the PATH. */
const ENGINE_NAMES = ["terraform", "terraform-bin", "tofu", "tofu-bin"];

/**
 * tfbelay also takes `true`, with which the post step would dismiss this job's own losses unseen.
 * @returns {string}
 */
function runsToDismiss() {
  const runs = input("dismiss");
  if (runs !== "" && !/^\d{8}T/.test(runs)) {
    throw new Error(`the input dismiss must be a run's ID, as its report prints it, and is "${runs}".`);
  }
  return runs;
}

/**
 * tfbelay's options, as its variables. An empty input leaves the job's own variable in force.
 * @returns {Record<string, string>}
 */
function options() {
  const all = {
    TFBELAY_TIMEOUT: input("timeout"),
    TFBELAY_TIMEOUT_GRACE: input("timeout-grace"),
    TFBELAY_STORE: input("store"),
    TFBELAY_JOURNAL: booleanInput("journal"),
    TFBELAY_BLOCK_ON_LOSS: booleanInput("block-on-loss"),
    TFBELAY_DISMISS: runsToDismiss(),
  };
  return Object.fromEntries(Object.entries(all).filter(([, value]) => value !== ""));
}

/**
 * bash expands `~/` and variables in BASH_ENV, so a job may rely on that.
 * @param {string} path
 * @returns {string}
 */
function expandPath(path) {
  const withHome = path.replace(/^~\//, "$HOME/");
  return withHome.replace(/\$(?:(\w+)|\{(\w+)\})/g, (_, bare, braced) => process.env[bare ?? braced] ?? "");
}

/** @returns {Promise<Buffer>} */
async function obtainBinary() {
  if (input("binary") === "") {
    return await download(input("version"));
  }
  if (input("version") !== "") {
    throw new Error("set either the input version or the input binary, and not both.");
  }
  try {
    return readFileSync(input("binary"));
  } catch (error) {
    throw new Error(`cannot read the file that the input binary names. ${error}`);
  }
}

/**
 * Everything is copied, since a later checkout may clean the workspace.
 * @param {string} directory
 * @param {Buffer} binary
 * @returns {string} The path of the installed binary.
 */
function install(directory, binary) {
  const tfbelay = join(directory, "bin", "tfbelay");
  mkdirSync(join(directory, "bin"));
  writeFileSync(tfbelay, binary, { mode: 0o755 });
  for (const name of ENGINE_NAMES) {
    // tfbelay knows this prefix, and keeps such directories off the engine's own PATH.
    const shims = join(directory, `tfbelay-shims-${name}`);
    mkdirSync(shims);
    symlinkSync(tfbelay, join(shims, name));
  }
  copyFileSync(new URL("step.sh", import.meta.url), join(directory, "step.sh"));
  return tfbelay;
}

/**
 * Has tfbelay supervise `true`, so that a wrong binary or a bad option fails here and not in an apply.
 * @param {string} tfbelay
 * @param {Record<string, string>} variables
 * @returns {void}
 */
function tryOut(tfbelay, variables) {
  const env = { ...process.env, ...variables, GITHUB_ACTIONS: "", TFBELAY_REPORT: "" };
  const result = spawnSync(tfbelay, ["--", "true"], { env, encoding: "utf8" });
  if (result.status !== 0) {
    throw new Error(`tfbelay does not run with these inputs. ${result.error ?? result.stderr.trim()}`);
  }
}

/**
 * Only bash reads step.sh. For steps of any other kind, this runs it once and keeps what it sets,
 * which covers the engines that are installed by now.
 * @param {string} directory
 * @returns {void}
 */
function shimInstalledEngines(directory) {
  const script = `. "$TFBELAY_ACTION/step.sh"; printf '%s\\n' "$PATH" "$TERRAFORM_CLI_PATH" "$TOFU_CLI_PATH"`;
  const env = { ...process.env, TFBELAY_ACTION: directory, TFBELAY_STEP: "", TFBELAY_BASH_ENV: "" };
  const output = execFileSync("sh", ["-c", script], { env, encoding: "utf8" });
  const [path = "", terraform = "", tofu = ""] = output.split("\n");

  for (const entry of path.split(delimiter)) {
    if (entry.startsWith(directory)) {
      prependPath(entry);
    }
  }
  for (const [name, value] of Object.entries({ TERRAFORM_CLI_PATH: terraform, TOFU_CLI_PATH: tofu })) {
    if (value.startsWith(directory)) {
      exportVariable(name, value);
    }
  }
}

/**
 * The present time, and the name of this PID namespace. src/ci/action.rs says what they are for.
 * @returns {string}
 */
function describeJob() {
  const link = "/proc/self/ns/pid";
  return `${new Date().toISOString()} ${existsSync(link) ? readlinkSync(link) : ""}`;
}

/** @returns {Promise<void>} */
async function main() {
  if (process.platform === "win32") {
    throw new Error("tfbelay does not run on Windows.");
  }
  const variables = options();
  const binary = await obtainBinary();
  const directory = mkdtempSync(join(runnerVariable("RUNNER_TEMP"), "tfbelay-action-"));
  tryOut(install(directory, binary), variables);

  prependPath(join(directory, "bin"));
  shimInstalledEngines(directory);
  for (const [name, value] of Object.entries(variables)) {
    exportVariable(name, value);
  }
  const isFirstUseInJob = !process.env.TFBELAY_ACTION;
  if (isFirstUseInJob) {
    exportVariable("TFBELAY_ACTION_JOB", describeJob());
    // step.sh goes on to read the job's own BASH_ENV.
    if (process.env.BASH_ENV) {
      exportVariable("TFBELAY_BASH_ENV", expandPath(process.env.BASH_ENV));
    }
  }
  exportVariable("BASH_ENV", join(directory, "step.sh"));
  exportVariable("TFBELAY_ACTION", directory);
}

await main().catch(fail);
