//! Where passwords come from. None is ever an argument.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::{env, fs};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal;
use warren_show::text::line;

use crate::failure::{Exit, Result};

/// The password in a file if one is named, or else in a variable. An empty variable counts as unset.
pub(crate) fn stored(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let Some(path) = file else {
        return match env::var(variable) {
            Err(env::VarError::NotUnicode(_)) => Err(Exit::Usage.because(format_args!("{variable} is not UTF-8"))),
            value => Ok(value.ok().filter(|value| !value.is_empty())),
        };
    };
    // The path is not shown, in case it is a password in the wrong place.
    let text = fs::read_to_string(path).map_err(Exit::Usage.while_doing("cannot read the password file"))?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(Exit::Usage.because("the password file is empty")),
        line => Ok(Some(line.into())),
    }
}

/// Asks on the terminal, without an echo. Where there is none, it fails and says `otherwise`.
pub(crate) fn ask(prompt: &str, otherwise: &str) -> Result<String> {
    if !io::stderr().is_terminal() || terminal::enable_raw_mode().is_err() {
        return Err(Exit::Usage.because(otherwise));
    }
    let _ = write!(io::stderr(), "{}: ", line(prompt));
    let typed = read_line();
    let _ = terminal::disable_raw_mode();
    let _ = writeln!(io::stderr());
    typed.map_err(Exit::Failed.while_doing("cannot read the terminal"))?.ok_or(Exit::Interrupted.because("interrupted"))
}

/// `None` after Ctrl-C or Ctrl-D.
fn read_line() -> io::Result<Option<String>> {
    let mut line = String::new();
    loop {
        let Event::Key(key) = event::read()? else { continue };
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return Ok(Some(line)),
            (KeyCode::Char('c' | 'd'), true) => return Ok(None),
            (KeyCode::Char('u'), true) => line.clear(),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => _ = line.pop(),
            (KeyCode::Char(letter), false) => line.push(letter),
            _ => {}
        }
    }
}
