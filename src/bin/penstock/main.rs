//! `penstock`: the operator's handle on a limit in a file.

mod args;
mod create;
mod hold;
mod report;
mod subject;

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use args::{Command, Target};
use clap::Parser;
use hold::Hold;
use penstock::host::HostTable;
use penstock::{Limit, Reason, Rule};
use subject::{Access, Outcome, Subject};

const REFUSED: u8 = 1;
/// clap exits with the same for bad arguments.
const FAILED: u8 = 2;

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        // A reader such as `head` may leave when it has seen enough.
        if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        complain(error, FAILED)
    })
}

fn complain(message: impl std::fmt::Display, code: u8) -> ExitCode {
    say(message);
    code.into()
}

fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "penstock: {message}");
}

/// Each change is flushed, so that a power cut does not undo what an operator saw succeed.
fn run(command: Command) -> Outcome<ExitCode> {
    match command {
        Command::Create(arguments) => create::create(&arguments)?,
        Command::Show { target, json } => {
            let report = Subject::of(&target, Access::Read)?.report()?;
            let text = if json { format!("{}\n", report.json()) } else { report.text() };
            io::stdout().write_all(text.as_bytes())?;
        }
        Command::Watch(target) => watch(&target)?,
        Command::Set { file, rule, tier } => set(&file, rule, tier)?,
        Command::Reset(target) => {
            let subject = Subject::of(&target, Access::Write)?;
            subject.limit()?.reset();
            finish_freeing(&subject)?;
        }
        Command::Pause { target, duration } => {
            pause(&Subject::of(&target, Access::Write)?, duration)?
        }
        Command::Resume { target, all } => resume(&Subject::of(&target, Access::Write)?, all)?,
        Command::Take { target, n, wait } => {
            return Ok(take(&*Subject::of(&target, Access::Write)?.limit()?, n, wait));
        }
        Command::Ban { file, key, duration } => {
            let table = HostTable::attach(file)?;
            let banned = table.ban(key.as_encoded_bytes(), hold::end_after(table.now(), duration));
            banned.map_err(|_| "the table has no room for another ban")?;
            table.flush()?;
        }
        Command::Unban { file, key } => {
            let table = HostTable::attach(file)?;
            table.unban(key.as_encoded_bytes());
            table.flush()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn set(file: &Path, rule: Rule, tier: Option<usize>) -> Outcome {
    let subject = Subject::whole(file, Access::Write)?;
    match (&subject, tier) {
        (Subject::Limiter(limiter), None) => limiter.set_rule(rule)?,
        (Subject::Limiter(_), Some(_)) => return Err("a single limit has no tiers".into()),
        (Subject::Table(table) | Subject::Key(table, ..), _) => {
            let tier = tier.or((table.tier_count() == 1).then_some(0));
            let tier = tier.ok_or("the table has several tiers: name one with --tier")?;
            table.set_rule(tier, rule)?;
        }
    }
    subject.flush()
}

fn pause(subject: &Subject, duration: Option<Duration>) -> Outcome {
    match (subject, duration) {
        (Subject::Limiter(limiter), None) => limiter.pause(),
        (_, None) => {
            return Err("a table cannot be stopped: pause a --key for a time, or ban it".into());
        }
        (_, Some(duration)) => {
            let limit = subject.limit()?;
            limit.pause_until(hold::end_after(limit.now(), duration));
        }
    }
    subject.flush()
}

fn resume(subject: &Subject, ends_pause: bool) -> Outcome {
    if ends_pause {
        subject.limit()?.end_pause();
    }
    if let Subject::Limiter(limiter) = subject {
        limiter.resume();
    }
    finish_freeing(subject)
}

/// Ends a command after which the operator expects permits to flow, and says so if they will not.
fn finish_freeing(subject: &Subject) -> Outcome {
    subject.flush()?;
    if let Some(hold) = Hold::on(&*subject.limit()?) {
        say(format_args!("still {hold}: {} ends that", hold.remedy()));
    }
    Ok(())
}

fn take(limit: &dyn Limit, n: u64, wait: bool) -> ExitCode {
    let verdict = if wait { limit.acquire_blocking(n) } else { limit.try_acquire(n) };
    let Err(denied) = verdict else { return ExitCode::SUCCESS };
    match denied.reason() {
        // The time in a stop's refusal only tells a waiter when to look again.
        Reason::Closed => complain("the limit is stopped until `penstock resume`", REFUSED),
        Reason::Unavailable => complain("the file is damaged, or has been deleted", FAILED),
        _ => complain(denied, REFUSED),
    }
}

/// On a terminal it draws over one line. Elsewhere it prints a line for each change.
fn watch(target: &Target) -> Outcome {
    let (mut out, mut last) = (io::stdout(), String::new());
    let (start, end) = if out.is_terminal() { ("\r", "\x1b[K") } else { ("", "\n") };
    loop {
        let next = Subject::of(target, Access::Read)?.report()?.bar();
        if next != last {
            write!(out, "{start}{next}{end}")?;
            out.flush()?;
            last = next;
        }
        thread::sleep(Duration::from_millis(100));
    }
}
