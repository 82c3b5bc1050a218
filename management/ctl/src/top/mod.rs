//! `warren top` and `warren status`

mod draw;
mod sheet;

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use reqwest::Method;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use warren_client::Signals;
use warren_show::stages::Stages;
use warren_show::text;

use self::sheet::{Grid, Tone};
use crate::failure::{Exit, Failure, Result};
use crate::flags::time;
use crate::http::Api;
use crate::output;

/// How long the live view waits for figures before it says that they are old: longer than a front waits for a node.
const PATIENCE: Duration = Duration::from_secs(5);

const GRIDS: [fn(&Stages) -> Grid; 3] = [sheet::nodes, sheet::stages, sheet::queues];
const KEYS: &str = "q quit   tab next view   * the bottleneck   +N rows that do not fit";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one reading and end, as it also does into a pipe
    #[arg(long)]
    once: bool,
    /// The pause between readings
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time)]
    interval: Duration,
    /// How many queues to show at most
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    queues: u8,
}

async fn read(api: &Api, queues: u8, limit: Option<Duration>) -> Result<Stages> {
    let request = api.request(Method::GET, &["warren", "stages"])?.query(&[("queues", queues)]);
    api.answer(if let Some(limit) = limit { request.timeout(limit) } else { request }).await
}

fn print(api: &Api, stages: &Stages, grids: &[Grid]) -> Result {
    if api.json { output::json(&serde_json::json!(stages)) } else { output::say(&sheet::text(stages, grids)) }
}

pub(crate) async fn status(api: &Api) -> Result {
    let stages = read(api, 0, None).await?;
    print(api, &stages, &[sheet::nodes(&stages)])?;
    let troubles = sheet::troubles(&stages);
    if troubles.is_empty() { Ok(()) } else { Err(Exit::Degraded.because(troubles.join("; "))) }
}

pub(crate) async fn top(api: &Api, args: Args) -> Result {
    let stages = read(api, args.queues, None).await?;
    if args.once || api.json || !io::stdout().is_terminal() {
        return print(api, &stages, &GRIDS.map(|grid| grid(&stages)));
    }
    let mut terminal = ratatui::try_init().map_err(Exit::Failed.while_doing("cannot use the terminal"))?;
    let result = watch(api, &args, stages, &mut terminal).await;
    let _ = ratatui::try_restore();
    result.map_err(Failure::of_output)
}

async fn watch(api: &Api, args: &Args, mut stages: Stages, terminal: &mut DefaultTerminal) -> io::Result<()> {
    let (typist, mut events) = mpsc::channel(1);
    thread::spawn(move || while event::read().is_ok_and(|event| typist.blocking_send(event).is_ok()) {});
    let mut signals = Signals::catch()?;
    let next = || async {
        sleep(args.interval).await;
        read(api, args.queues, Some(PATIENCE)).await
    };
    let mut reading = Box::pin(next());
    // `only` is the table that has the screen to itself.
    let (mut read_at, mut failure, mut only) = (Instant::now(), None::<Failure>, None::<usize>);
    loop {
        let mut summary = sheet::summary(&stages);
        let mut grids =
            only.map_or(&GRIDS[..], |only| &GRIDS[only..=only]).iter().map(|grid| grid(&stages)).collect::<Vec<_>>();
        if let Some(failure) = &failure {
            summary.iter_mut().for_each(|(tone, _)| *tone = Tone::Idle);
            grids.iter_mut().flat_map(|grid| &mut grid.rows).for_each(|row| row.tone = Tone::Idle);
            let age = text::span(read_at.elapsed());
            summary.insert(0, (Tone::Alarm, text::line(format!("These figures are {age} old: {}", failure.text))));
        }
        terminal.draw(|frame| draw::draw(frame, &summary, &grids, KEYS))?;
        tokio::select! {
            answer = &mut reading => {
                failure = answer.map(|answer| (stages, read_at) = (answer, Instant::now())).err();
                reading.set(next());
            }
            event = events.recv() => match event {
                None => return Ok(()),
                Some(Event::Key(key)) => match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                    KeyCode::Tab => only = Some(only.map_or(0, |only| only + 1)).filter(|&next| next < GRIDS.len()),
                    _ => {}
                },
                Some(_) => {}
            },
            () = signals.next() => return Ok(()),
        }
    }
}
