// The action's second half, which the runner starts at the end of the job, even a cancelled one.
// `tfbelay recover` waits for runs that are winding down, repairs killed ones, and writes the summary.

import { spawnSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { renewIdentityTokens } from "./identity.mjs";
import { exportVariable, fail } from "./runner.mjs";

const NEEDS_PERSON = 123;

/** @returns {Promise<void>} */
async function post() {
  const directory = process.env.TFBELAY_ACTION;
  // Either the first half failed, or the job uses the action twice and the other post step has run.
  if (!directory) {
    return;
  }
  exportVariable("TFBELAY_ACTION", "");

  // In a container job, a cancelled step lives on. It may start no new engine behind recover's back.
  writeFileSync(join(directory, "job-ended"), "");

  await renewIdentityTokens();
  const env = { ...process.env, TFBELAY_ACTION: "", TFBELAY_POST_STEP: directory };
  const result = spawnSync(join(directory, "bin", "tfbelay"), ["recover"], { env, stdio: "inherit" });
  if (result.error) {
    throw new Error(`cannot run tfbelay recover. ${result.error}`);
  }
  // recover has written the annotations and the summary. It also reports on the runs of other jobs,
  // which must not fail this one, so it leaves this file if one of this job's own needs a person.
  const isAboutOtherJobs = result.status === NEEDS_PERSON && !existsSync(join(directory, "job-needs-person"));
  process.exitCode = isAboutOtherJobs ? 0 : (result.status ?? 1);
}

await post().catch(fail);
