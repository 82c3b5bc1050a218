//! `warren provision`, which does for a Compose file what a shell script would, since the image has no shell.

use std::path::PathBuf;

use warren_store::disk::replace_file;

use crate::error::{Context, Error};
use crate::{Topology, secret};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder that the containers share
    folder: PathBuf,
    /// A topology to write there as topology.toml; its secret file is created if it is missing
    #[arg(long, env = "WARREN_TOPOLOGY_TEXT", value_name = "TOML", hide_env_values = true)]
    topology_text: Option<String>,
    /// Print the first user's password, which is WARREN_DEFAULT_PASS as it was on the first run, or else random
    #[arg(long)]
    show_password: bool,
}

pub(super) fn run(args: Args) -> Result<(), Error> {
    let output = provision(&args, crate::first_user::password()?.as_deref())?;
    super::say(&output)
}

fn provision(Args { folder, topology_text, show_password }: &Args, chosen: Option<&str>) -> Result<String, Error> {
    std::fs::create_dir_all(folder).context(format_args!("cannot create {}", folder.display()))?;
    let path = folder.join("password");
    match chosen {
        Some(password) => secret::write_if_missing(&path, password)?,
        None => secret::create_if_missing(&path)?,
    };
    let password = crate::first_user::read_line(&path)?;
    if chosen.is_some_and(|chosen| chosen != password) {
        tracing::warn!("WARREN_DEFAULT_PASS is ignored: the first user's password was set on the first run");
    }
    if let Some(text) = topology_text {
        let path = folder.join("topology.toml");
        secret::create_if_missing(&Topology::parse(text, &path)?.secret_file)?;
        // Health checks read it at any moment.
        replace_file(&path, text).context(format_args!("cannot write {}", path.display()))?;
    }
    let hint = "To see the first user's password, run: docker compose run --rm setup --show-password";
    Ok(if *show_password { password } else { hint.into() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::TEMPLATE;

    #[test]
    fn secrets_are_made_once_and_the_topology_follows_its_source() {
        let folder = tempfile::tempdir().unwrap();
        let run = |text: &str, show_password, chosen| {
            provision(&Args { folder: folder.path().into(), topology_text: Some(text.into()), show_password }, chosen)
        };
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        assert!(!run(TEMPLATE, false, Some("first word")).unwrap().contains("first word"));
        let secret = read("cluster.secret");

        let changed = TEMPLATE.replace("router-1", "router-2");
        assert_eq!(run(&changed, true, Some("second word")).unwrap(), "first word");
        assert!(run("[cluster]", true, None).is_err());
        assert_eq!((read("cluster.secret"), read("topology.toml")), (secret, changed));
    }
}
