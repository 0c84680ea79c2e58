//! The address of the page that shows the present CI job.

use super::Env;

/// `None` outside a known CI system, and for a URL with a user's name in it, which may be a credential.
pub fn job_url(env: Env) -> Option<String> {
    let github = || {
        let (server, repository) = (env("GITHUB_SERVER_URL")?, env("GITHUB_REPOSITORY")?);
        Some(format!("{server}/{repository}/actions/runs/{}", env("GITHUB_RUN_ID")?))
    };
    let azure = || {
        let (server, project) = (env("SYSTEM_COLLECTIONURI")?, env("SYSTEM_TEAMPROJECTID")?);
        Some(format!("{server}{project}/_build/results?buildId={}", env("BUILD_BUILDID")?))
    };
    let concourse = || Some(format!("{}/builds/{}", env("ATC_EXTERNAL_URL")?, env("BUILD_ID")?));
    let given_whole =
        || ["CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL"].into_iter().find_map(env);
    github().or_else(azure).or_else(concourse).or_else(given_whole).filter(|url| !url.contains('@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(pairs: &[(&str, &str)]) -> Option<String> {
        job_url(&|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
    }

    #[test]
    fn a_url_is_put_together_and_never_holds_a_credential() {
        let github =
            [("GITHUB_SERVER_URL", "https://h"), ("GITHUB_REPOSITORY", "o/r"), ("GITHUB_RUN_ID", "7")];
        assert_eq!(url(&github).as_deref(), Some("https://h/o/r/actions/runs/7"));
        assert_eq!(url(&github[1..]), None);
        assert_eq!(url(&[("BUILD_URL", "https://user:token@h/job/1")]), None);
    }
}
