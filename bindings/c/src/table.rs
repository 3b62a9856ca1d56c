//! A tiered table, with keys of bytes.

use std::mem::MaybeUninit;
use std::time::Duration;

use libc::{c_char, c_void};
use penstock::host::HostTable;
use penstock::{Control, Feedback, Limit, Rule, Settle, Timestamp};

use crate::input::{array, given, needed, parse, penstock_options, read_path};
use crate::output::penstock_code::{PENSTOCK_ERROR_CROWDED, PENSTOCK_ERROR_INVALID_INPUT};
use crate::output::{
    Failure, attempt, penstock_denied, penstock_error, penstock_rule, penstock_usage, succeeds,
    verdict,
};

/// A token bucket for each key, at the quota of the tier that each call names.
///
/// A key is any bytes. It has a bucket of its own in each tier, and what it does in one never
/// changes another. A key that owes in two tiers counts twice toward the capacity.
pub struct penstock_table(pub(crate) HostTable);

impl penstock_table {
    fn boxed(table: HostTable, options: penstock_options) -> Box<Self> {
        Box::new(Self(if options.evicting { table.evicting() } else { table }))
    }
}

fn no_tier(tier: usize) -> Failure {
    Failure::new(PENSTOCK_ERROR_INVALID_INPUT, format_args!("there is no tier {tier}"))
}

/// The `now` that `on_key` is given for a call that reads no time.
const UNUSED_TIME: u64 = 0;

/// Checks the arguments of a call on one key, and runs it.
///
/// # Safety
/// `key` is NULL, or points to `key_len` bytes.
unsafe fn on_key(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    tier: usize,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
    call: impl FnOnce(&HostTable, &[u8], Timestamp) -> Result<(), Failure>,
) -> bool {
    succeeds(error, || {
        let table = &needed("table", table)?.0;
        // SAFETY: the caller's promise is the same.
        let key = needed("key", unsafe { array(key.cast(), key_len) })?;
        if tier >= table.tier_count() {
            return Err(no_tier(tier));
        }
        call(table, key, given(now).unwrap_or_else(|| table.now()))
    })
}

/// Joins the table at `path`, or first makes it. A NULL path makes a table of this process alone.
/// It returns NULL on an error.
///
/// `tiers` holds 1 to 64 rules, such as "100/s burst 20", "5/min fixed" or "1000/d aligned".
/// `capacity` is the number of keys that may have used permits at once. In a file that exists, new
/// and changed tiers are put in force as by penstock_open. A larger capacity is an error.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_open(
    path: *const c_char,
    tiers: *const *const c_char,
    tier_count: usize,
    capacity: usize,
    options: Option<&penstock_options>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> Option<Box<penstock_table>> {
    attempt(error, || {
        // SAFETY: the header's contract.
        let (path, texts) = unsafe { (read_path(path), array(tiers, tier_count)) };
        // SAFETY: the header's contract.
        let rule = |(tier, &text)| unsafe { parse(&format!("tiers[{tier}]"), text) };
        let tiers: Vec<Rule> =
            needed("tiers", texts)?.iter().enumerate().map(rule).collect::<Result<_, _>>()?;
        let options = penstock_options::read(options)?;
        let table = match path {
            Some(path) => HostTable::open_with(path, &tiers, capacity, options.for_file())?,
            None => HostTable::in_process(&tiers, capacity)?,
        };
        Ok(penstock_table::boxed(table, options))
    })
}

/// Joins the table at `path`, whatever its tiers. It never makes a file, and returns NULL on an error.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_attach(
    path: *const c_char,
    options: Option<&penstock_options>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> Option<Box<penstock_table>> {
    attempt(error, || {
        // SAFETY: the header's contract.
        let path = needed("path", unsafe { read_path(path) })?;
        let options = penstock_options::read(options)?;
        Ok(penstock_table::boxed(HostTable::attach(path)?, options))
    })
}

/// Frees the handle. The file and its counts stay. NULL is ignored.
///
/// Threads: one, after all other calls on the handle have returned.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_table_close(table: Option<Box<penstock_table>>) {
    drop(table);
}

/// Takes `n` of the key's permits in `tier`, or none. It never waits, locks or allocates.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_try_acquire(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    tier: usize,
    n: u64,
    why: Option<&mut MaybeUninit<penstock_denied>>,
) -> bool {
    // SAFETY: the header's contract.
    let key = unsafe { array(key.cast(), key_len) };
    verdict(why, || Some(table?.0.try_acquire(key?, tier, n)))
}

/// `penstock_table_try_acquire` at a time of your own.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_try_acquire_at(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    tier: usize,
    n: u64,
    now: u64,
    why: Option<&mut MaybeUninit<penstock_denied>>,
) -> bool {
    // SAFETY: the header's contract.
    let key = unsafe { array(key.cast(), key_len) };
    verdict(why, || match given(now) {
        Some(now) => Some(table?.0.try_acquire_at(key?, tier, n, now)),
        None => Some(table?.0.try_acquire(key?, tier, n)),
    })
}

/// `penstock_acquire` for a key.
///
/// Threads: any. Do not cancel a thread that is in this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_acquire(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    tier: usize,
    n: u64,
    timeout_ns: u64,
    why: Option<&mut MaybeUninit<penstock_denied>>,
) -> bool {
    // SAFETY: the header's contract.
    let key = unsafe { array(key.cast(), key_len) };
    let timeout = Duration::from_nanos(timeout_ns);
    verdict(why, || Some(table?.0.key(key?, tier).acquire_blocking_timeout(n, timeout)))
}

/// Reads the table's clock. It returns zero for NULL.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_table_now(table: Option<&penstock_table>) -> u64 {
    attempt(None, || Ok(needed("table", table)?.0.now().as_nanos())).unwrap_or(0)
}

/// `penstock_get_usage` for a key.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_get_usage(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    tier: usize,
    now: u64,
    usage: Option<&mut MaybeUninit<penstock_usage>>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    let read = |table: &HostTable, key: &[u8], now| {
        needed("usage", usage)?.write(table.key(key, tier).usage_at(now).into());
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { on_key(table, key, key_len, tier, now, error, read) }
}

/// `penstock_charge` for a key. If the table has no room for a new key, that key is refused in
/// `tier` for as long as the charge takes to refill.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_charge(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    tier: usize,
    n: u64,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    let charge = |table: &HostTable, key: &[u8], now| {
        table.key(key, tier).charge_at(n, now);
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { on_key(table, key, key_len, tier, now, error, charge) }
}

/// `penstock_refund` for a key.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_refund(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    tier: usize,
    n: u64,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    let refund = |table: &HostTable, key: &[u8], now| {
        table.key(key, tier).refund_at(n, now);
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { on_key(table, key, key_len, tier, now, error, refund) }
}

/// Forgets what the key has used in `tier`, and ends its pause. A ban stays.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_reset(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    tier: usize,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    let reset = |table: &HostTable, key: &[u8], now| {
        table.key(key, tier).reset_at(now);
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { on_key(table, key, key_len, tier, now, error, reset) }
}

/// Grants the key nothing before `until`, in any tier. Its counts are untouched, and no refund, new
/// quota or later pause shortens it. With PENSTOCK_FOREVER, waits for the key give up.
///
/// There is room to pause as many keys as the capacity. See `penstock_table_pauses_lost`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_pause_until(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    until: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    let pause = |table: &HostTable, key: &[u8], _| {
        table.key(key, 0).pause_until(Timestamp::from_nanos(until));
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { on_key(table, key, key_len, 0, UNUSED_TIME, error, pause) }
}

/// Ends the key's pause early. What it has used stays used, and a ban stays in force.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_end_pause(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    let end = |table: &HostTable, key: &[u8], _| {
        table.key(key, 0).end_pause();
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { on_key(table, key, key_len, 0, UNUSED_TIME, error, end) }
}

/// Counts the pauses, of all processes, that were cut short or never placed for want of room. When
/// more keys are paused than the capacity, the pause that ends soonest may give way. It returns zero
/// for NULL.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_table_pauses_lost(table: Option<&penstock_table>) -> u64 {
    attempt(None, || Ok(needed("table", table)?.0.pauses_lost())).unwrap_or(0)
}

/// Refuses the key in every tier and at any cost, zero included, before `until`. A later ban cannot
/// shorten it. With PENSTOCK_FOREVER, it lasts until it is lifted, and waits for the key give up.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_ban(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    until: u64,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    let ban = |table: &HostTable, key: &[u8], now| {
        let banned = table.ban_at(key, Timestamp::from_nanos(until), now);
        banned.map_err(|denied| Failure::new(PENSTOCK_ERROR_CROWDED, denied))
    };
    // SAFETY: the header's contract.
    unsafe { on_key(table, key, key_len, 0, now, error, ban) }
}

/// Lifts the key's ban, if it has one.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_unban(
    table: Option<&penstock_table>,
    key: *const c_void,
    key_len: usize,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    let unban = |table: &HostTable, key: &[u8], now| {
        table.unban_at(key, now);
        Ok(())
    };
    // SAFETY: the header's contract.
    unsafe { on_key(table, key, key_len, 0, now, error, unban) }
}

/// Tells the rule in force in `tier`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_table_get_quota(
    table: Option<&penstock_table>,
    tier: usize,
    quota: Option<&mut MaybeUninit<penstock_rule>>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || {
        let in_force = needed("table", table)?.0.rule(tier).ok_or_else(|| no_tier(tier))?;
        needed("quota", quota)?.write(in_force.into());
        Ok(())
    })
}

/// Changes a tier for all keys and processes, while they call. What is used carries over. It can
/// wait for the lock that setters share.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_table_set_quota(
    table: Option<&penstock_table>,
    tier: usize,
    quota: *const c_char,
    now: u64,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || {
        let table = &needed("table", table)?.0;
        // SAFETY: the header's contract.
        let quota = unsafe { parse("quota", quota) }?;
        match given(now) {
            Some(now) => Ok(table.set_rule_at(tier, quota, now)?),
            None => Ok(table.set_rule(tier, quota)?),
        }
    })
}

/// `penstock_flush` for a table.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn penstock_table_flush(
    table: Option<&penstock_table>,
    error: Option<&mut MaybeUninit<penstock_error>>,
) -> bool {
    succeeds(error, || Ok(needed("table", table)?.0.flush()?))
}
