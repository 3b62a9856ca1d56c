//! A single limit.

use std::mem::MaybeUninit;
use std::time::Duration;

use libc::c_char;
use penstock::host::HostLimiter;
use penstock::{Control, Feedback, Limit, Rule, Settle, Timestamp};

use crate::input::{given, needed, parse, penstock_options, read_path};
use crate::output::{
    attempt, penstock_denied, penstock_error, penstock_rule, penstock_usage, succeeds, verdict,
};

/// One limit, of this process alone or of all that open its file.
pub struct penstock_limit(pub(crate) HostLimiter);

/// Runs a call that can fail only for want of a limit.
fn on_limit(
    limit: Option<&penstock_limit>,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
    call: impl FnOnce(&HostLimiter, Timestamp),
) -> bool {
    succeeds(error, || {
        let limit = &needed("limit", limit)?.0;
        call(limit, given(now).unwrap_or_else(|| limit.now()));
        Ok(())
    })
}

/// Joins the limit at `path`, or first makes it, full. A NULL path makes a limit of this process
/// alone. It returns NULL on an error.
///
/// `rule` is text such as "100/s burst 20", "6000/min aligned", "50/10s sliding" or "5/2s fixed".
/// In a file that exists it is put in force, unless it is the rule that a program last opened the
/// file with: an operator's change survives a restart. Another algorithm is an error.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_open(
    path: *const c_char,
    rule: *const c_char,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> Option<Box<penstock_limit>> {
    // SAFETY: the header's contract.
    unsafe { penstock_open_with(path, rule, None, error) }
}

/// `penstock_open`, with `options` for a file that has to be made.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_open_with(
    path: *const c_char,
    rule: *const c_char,
    options: Option<&penstock_options>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> Option<Box<penstock_limit>> {
    attempt(error, || {
        // SAFETY: the header's contract.
        let (path, rule) = unsafe { (read_path(path), parse::<Rule>("rule", rule)?) };
        let options = penstock_options::read(options)?;
        let limit = match path {
            Some(path) => HostLimiter::open_with(path, rule, options.for_file())?,
            None => HostLimiter::in_process(rule)?,
        };
        Ok(Box::new(penstock_limit(limit)))
    })
}

/// Joins the limit at `path`, whatever its rule. It never makes a file, and returns NULL on an error.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_attach(
    path: *const c_char,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> Option<Box<penstock_limit>> {
    attempt(error, || {
        // SAFETY: the header's contract.
        let path = needed("path", unsafe { read_path(path) })?;
        Ok(Box::new(penstock_limit(HostLimiter::attach(path)?)))
    })
}

/// Frees the handle. The file and its count stay. NULL is ignored.
///
/// Threads: one, after all other calls on the handle have returned.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_close(limit: Option<Box<penstock_limit>>) {
    drop(limit);
}

/// Takes `n` permits, or none. It never waits, locks or allocates.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_try_acquire(
    limit: Option<&penstock_limit>,
    n: u64,
    why: Option<&mut MaybeUninit<penstock_denied>>,
) -> bool {
    verdict(why, || Some(limit?.0.try_acquire(n)))
}

/// `penstock_try_acquire` at a time of your own: a packet's stamp, or a `penstock_tick`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_try_acquire_at(
    limit: Option<&penstock_limit>,
    n: u64,
    now: u64,
    why: Option<&mut MaybeUninit<penstock_denied>>,
) -> bool {
    match given(now) {
        Some(now) => verdict(why, || Some(limit?.0.try_acquire_at(n, now))),
        None => penstock_try_acquire(limit, n, why),
    }
}

/// Blocks until it has `n` permits, for at most `timeout_ns`, which may be PENSTOCK_FOREVER.
///
/// It gives up, with nothing taken, as soon as it is known that they will not come in time.
/// A stop can end at any moment, so it waits through one until the timeout.
/// Waiters go roughly in arrival order, in all processes together, and look again every 50 ms at
/// least. A signal does not end the wait.
///
/// Threads: any. Do not cancel a thread that is in this call.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_acquire(
    limit: Option<&penstock_limit>,
    n: u64,
    timeout_ns: u64,
    why: Option<&mut MaybeUninit<penstock_denied>>,
) -> bool {
    verdict(why, || Some(limit?.0.acquire_blocking_timeout(n, Duration::from_nanos(timeout_ns))))
}

/// Reads the limit's clock. It returns zero for NULL.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_now(limit: Option<&penstock_limit>) -> u64 {
    attempt(None, || Ok(needed("limit", limit)?.0.now().as_nanos())).unwrap_or(0)
}

/// Tells how much of the limit is used. It changes nothing.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_get_usage(
    limit: Option<&penstock_limit>,
    now: u64,
    usage: Option<&mut MaybeUninit<penstock_usage>>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || {
        let limit = &needed("limit", limit)?.0;
        let now = given(now).unwrap_or_else(|| limit.now());
        needed("usage", usage)?.write(limit.usage_at(now).into());
        Ok(())
    })
}

/// Counts `n` more permits as used, whether or not they are there.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_charge(
    limit: Option<&penstock_limit>,
    n: u64,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    on_limit(limit, now, error, |limit, now| limit.charge_at(n, now))
}

/// Credits `n` permits, but never above full. For a window, pass the time of the grant.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_refund(
    limit: Option<&penstock_limit>,
    n: u64,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    on_limit(limit, now, error, |limit, now| limit.refund_at(n, now))
}

/// Raises the count of used permits to a server's figure. A lower one changes nothing.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_adopt_used(
    limit: Option<&penstock_limit>,
    used: u64,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    on_limit(limit, now, error, |limit, now| limit.adopt_used_at(used, now))
}

/// Grants nothing before `until`, as when the other side has asked for a back-off. The count is
/// untouched, and no refund, new rule or later pause shortens it. `penstock_end_pause` or
/// `penstock_reset` ends it early.
///
/// PENSTOCK_FOREVER is no time at which to go on, so it stops the limit as `penstock_pause` does.
/// Any other time past the year 2100 is a pause on which waits give up.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_pause_until(
    limit: Option<&penstock_limit>,
    until: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    if until == u64::MAX {
        return penstock_pause(limit, error);
    }
    let until = Timestamp::from_nanos(until);
    succeeds(error, || needed("limit", limit).map(|limit| limit.0.pause_until(until)))
}

/// Ends a pause early. What is used stays used, and a stop stays in force.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_end_pause(
    limit: Option<&penstock_limit>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || needed("limit", limit).map(|limit| limit.0.end_pause()))
}

/// Stops the limit for all processes, as an operator does. Takes are refused as
/// PENSTOCK_DENIED_CLOSED, and waiters go on waiting. Only `penstock_resume` ends the stop.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_pause(
    limit: Option<&penstock_limit>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || needed("limit", limit).map(|limit| limit.0.pause()))
}

/// Ends a stop. What is used stays used, and a pause until a certain time stays in force.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_resume(
    limit: Option<&penstock_limit>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || needed("limit", limit).map(|limit| limit.0.resume()))
}

/// Forgets what is used, and ends a pause, but not a stop. It can wait for the lock that setters share.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_reset(
    limit: Option<&penstock_limit>,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    on_limit(limit, now, error, |limit, now| limit.reset_at(now))
}

/// Tells the rule in force.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_get_rule(
    limit: Option<&penstock_limit>,
    rule: Option<&mut MaybeUninit<penstock_rule>>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || {
        needed("rule", rule)?.write(needed("limit", limit)?.0.rule().into());
        Ok(())
    })
}

/// Changes the rule for all processes, while they call. What is used carries over, and the
/// algorithm cannot change. It can wait for the lock that setters share.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_set_rule(
    limit: Option<&penstock_limit>,
    rule: *const c_char,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || {
        let limit = &needed("limit", limit)?.0;
        // SAFETY: the header's contract.
        let rule: Rule = unsafe { parse("rule", rule) }?;
        Ok(limit.set_rule_at(rule, given(now).unwrap_or_else(|| limit.now()))?)
    })
}

/// Waits until the disk has the limit as it is now. Only a power cut loses what is not flushed.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_flush(
    limit: Option<&penstock_limit>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || Ok(needed("limit", limit)?.0.flush()?))
}
