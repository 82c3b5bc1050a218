//! The user that a new catalog starts with in place of `guest`, as the environment gives it.

use std::env::{self, VarError};
use std::fs;
use std::path::Path;

use warren_catalog::FirstUser;

use crate::error::{Context, Error};

/// Warren's own variables come before RabbitMQ's.
const PREFIXES: [&str; 2] = ["WARREN", "RABBITMQ"];

/// The name and password of the first user, where only the vhost is given.
const GUEST: &str = "guest";

type Environment<'a> = &'a dyn Fn(&str) -> Result<String, VarError>;

pub(crate) fn from_environment() -> Result<Option<FirstUser>, Error> {
    login(&|name| env::var(name))
}

pub(crate) fn password() -> Result<Option<String>, Error> {
    setting("PASS", &|name| env::var(name))
}

/// A file's text without the line ending that editors and `echo` add.
pub(crate) fn read_line(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path).context(format_args!("cannot read {}", path.display()))?;
    let line = text.trim_end_matches(['\r', '\n']);
    if line.is_empty() { Err(Error(format!("{} is empty", path.display()))) } else { Ok(line.into()) }
}

fn login(environment: Environment) -> Result<Option<FirstUser>, Error> {
    let name = |what| match setting(what, environment)? {
        Some(name) if u8::try_from(name.len()).is_err() => {
            Err(Error(format!("the first {} has a name of over 255 bytes; shorten it", what.to_lowercase())))
        }
        name => Ok(name),
    };
    let vhost = name("VHOST")?;
    match (name("USER")?, setting("PASS", environment)?) {
        (None, None) if vhost.is_some() => Ok(Some(FirstUser { name: GUEST.into(), password: GUEST.into(), vhost })),
        (Some(_), None) => Err(Error("the first user has no password; set WARREN_DEFAULT_PASS too".into())),
        (None, Some(_)) => Err(Error("the first user has no name; set WARREN_DEFAULT_USER too".into())),
        (name, password) => Ok(name.zip(password).map(|(name, password)| FirstUser { name, password, vhost })),
    }
}

/// An empty variable counts as unset, since that is how Compose passes on one that is.
fn setting(what: &str, environment: Environment) -> Result<Option<String>, Error> {
    let variable = |name: &str| match environment(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Error(format!("{name} is not UTF-8"))),
    };
    for prefix in PREFIXES {
        let (plain, file) = (format!("{prefix}_DEFAULT_{what}"), format!("{prefix}_DEFAULT_{what}_FILE"));
        match (variable(&plain)?, variable(&file)?) {
            (Some(_), Some(_)) => return Err(Error(format!("both {plain} and {file} are set; keep one"))),
            (Some(value), None) => return Ok(Some(value)),
            (None, Some(path)) => return read_line(path.as_ref()).map(Some).context(file),
            (None, None) => {}
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` is `NAME=VALUE` pairs between spaces.
    fn read(variables: &str) -> String {
        let find = |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        match login(&|name| find(name).map(String::from).ok_or(VarError::NotPresent)) {
            Ok(Some(FirstUser { name, password, vhost: None })) => format!("{name}:{password}"),
            Ok(Some(FirstUser { name, password, vhost: Some(vhost) })) => format!("{name}:{password} in {vhost}"),
            Ok(None) => "nobody".into(),
            Err(error) => error.0,
        }
    }

    #[test]
    fn the_first_user_comes_from_variables_or_files_and_is_never_half_given() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().display();
        let from_file = format!("WARREN_DEFAULT_USER=ada WARREN_DEFAULT_PASS_FILE={path}");
        assert_eq!(read(&from_file), format!("WARREN_DEFAULT_PASS_FILE: {path} is empty"));
        fs::write(&file, " two words\r\n").unwrap();
        assert_eq!(read(&from_file), "ada: two words");
        assert!(read(&format!("{from_file} WARREN_DEFAULT_PASS=x")).starts_with("both WARREN_DEFAULT_PASS and"));
        assert_eq!(read("WARREN_DEFAULT_USER= WARREN_DEFAULT_PASS="), "nobody");
        assert_eq!(read("RABBITMQ_DEFAULT_USER=bo RABBITMQ_DEFAULT_PASS=x WARREN_DEFAULT_PASS=y"), "bo:y");
        assert_eq!(read("RABBITMQ_DEFAULT_VHOST=shop"), "guest:guest in shop");
        assert!(read("RABBITMQ_DEFAULT_USER=bo").contains("no password"));
        assert!(read("WARREN_DEFAULT_PASS=x").contains("no name"));
        assert!(read(&format!("WARREN_DEFAULT_VHOST={}", "v".repeat(256))).contains("vhost has a name of over 255"));
    }
}
