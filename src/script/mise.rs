//! `mise exec -- COMMAND` puts its own engines first on the `PATH`, ahead of the script's shims. So
//! tfbelay has mise start another tfbelay, which then finds the engine that mise chose.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    path::Path,
};

/// Returns the arguments to start `program` with. They are unchanged unless it is `mise exec`.
pub fn with_tfbelay_inside(program: &OsStr, args: &[OsString]) -> io::Result<Vec<OsString>> {
    let mut args = args.to_vec();
    if let Some(start) = command_start(program, &args) {
        args.splice(start..start, [env::current_exe()?.into_os_string(), "--".into()]);
    }
    Ok(args)
}

/// Where the command of `mise exec [TOOL...] -- COMMAND` starts among the arguments.
fn command_start(program: &OsStr, args: &[OsString]) -> Option<usize> {
    let is_mise = Path::new(program).file_name().is_some_and(|name| name == "mise");
    let is_exec = args.first().is_some_and(|word| word == "exec" || word == "x");
    let start = args.iter().position(|word| word == "--")? + 1;
    (is_mise && is_exec && start < args.len()).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_command_of_mise_exec_is_found() {
        let start = |line: &str| {
            let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
            command_start(&words[0], &words[1..])
        };
        assert_eq!(start("mise exec -- terraform apply"), Some(2));
        assert_eq!(start("/opt/mise x terraform@1.15 -- sh deploy.sh -- now"), Some(3));
        for line in ["mise run x -- terraform", "mise exec --", "mise exec -c true", "npm exec -- terraform"]
        {
            assert_eq!(start(line), None, "{line}");
        }
    }
}
