//! A tiered table, and one of its keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock::Rule;
use penstock::host::{ErrorKind, HostTable};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyString, PyTuple};

use crate::convert::{
    Whole, absolute, end_after, file_options, host_error, key_bytes, parse, path_to_pickle,
};
use crate::permits::{Permits, Source};

/// The calls of `penstock.Table` that do not wait.
#[pyclass(module = "penstock._native", frozen, subclass)]
pub struct Table {
    table: Arc<HostTable>,
    is_evicting: bool,
}

impl Table {
    #[inline]
    fn known(&self, tier: Whole) -> PyResult<usize> {
        let (tier, tiers) = (tier.size(), self.table.tier_count());
        if tier < tiers {
            Ok(tier)
        } else {
            Err(PyValueError::new_err(format!("there is no tier {tier}: the table has {tiers}")))
        }
    }

    fn time(&self, at_ns: Option<Whole>) -> penstock::Timestamp {
        at_ns.map_or_else(|| self.table.now(), Whole::time)
    }
}

/// One rule's text, or a sequence of them.
fn rules(tiers: &Bound<'_, PyAny>) -> PyResult<Vec<Rule>> {
    let is_one = tiers.is_instance_of::<PyString>();
    let texts: Vec<String> = if is_one { vec![tiers.extract()?] } else { tiers.extract()? };
    texts.iter().map(|text| parse(text)).collect()
}

#[pymethods]
impl Table {
    #[new]
    #[pyo3(signature = (tiers = None, capacity = None, path = None, *, evicting = false, mode = None))]
    fn new(
        py: Python<'_>,
        tiers: Option<&Bound<'_, PyAny>>,
        capacity: Option<Whole>,
        path: Option<PathBuf>,
        evicting: bool,
        mode: Option<Whole>,
    ) -> PyResult<Self> {
        if mode.is_some() && (tiers.is_none() || path.is_none()) {
            return Err(PyValueError::new_err("mode is for making a file: give tiers and a path"));
        }
        let tiers = tiers.map(rules).transpose()?;
        let opened = match (tiers, capacity.map(Whole::size), absolute(path)?) {
            (Some(tiers), Some(capacity), Some(path)) => {
                py.detach(|| HostTable::open_with(path, &tiers, capacity, file_options(mode)))
            }
            (Some(tiers), Some(capacity), None) => HostTable::in_process(&tiers, capacity),
            (None, None, Some(path)) => py.detach(|| HostTable::attach(path)),
            _ => {
                return Err(PyTypeError::new_err(
                    "give tiers and a capacity, a path, or all three",
                ));
            }
        };
        let table = opened.map_err(host_error)?;
        let table = Arc::new(if evicting { table.evicting() } else { table });
        Ok(Self { table, is_evicting: evicting })
    }

    /// Take `n` of `key`'s permits in `tier`, or none, and tell which. It never waits.
    #[pyo3(signature = (key, tier = Whole(0), n = Whole(1), *, at_ns = None))]
    #[pyo3(text_signature = "($self, key, tier=0, n=1, *, at_ns=None)")]
    fn try_acquire(
        &self,
        key: &Bound<'_, PyAny>,
        tier: Whole,
        n: Whole,
        at_ns: Option<Whole>,
    ) -> PyResult<bool> {
        let (key, index) = (key_bytes(key)?, tier.size());
        let verdict = match at_ns {
            None => self.table.try_acquire(key, index, n.0),
            Some(at_ns) => self.table.try_acquire_at(key, index, n.0, at_ns.time()),
        };
        // The tiers are counted only if the refusal may be for want of this one.
        match verdict {
            Err(denied) if denied.retry_after().is_none() => self.known(tier).map(|_| false),
            _ => Ok(verdict.is_ok()),
        }
    }

    /// The rule in force in each tier, as text.
    #[getter]
    fn tiers(&self) -> Vec<String> {
        (0..).map_while(|tier| self.table.rule(tier)).map(|rule| rule.to_string()).collect()
    }

    /// The number of keys that the table was sized for.
    #[getter]
    fn capacity(&self) -> usize {
        self.table.capacity()
    }

    /// How many pauses, of all processes, were cut short or never placed for want of room.
    ///
    /// When more keys are paused than the capacity, the pause that ends soonest may give way.
    #[getter]
    fn pauses_lost(&self) -> u64 {
        self.table.pauses_lost()
    }

    /// The file's absolute path, or `None` for a table of this process alone.
    #[getter]
    fn path(&self) -> Option<&Path> {
        self.table.path()
    }

    /// Change a tier for all keys and processes, while they call. What is used carries over.
    #[pyo3(signature = (tier, quota, *, at_ns = None))]
    fn set_quota(
        &self,
        py: Python<'_>,
        tier: Whole,
        quota: &str,
        at_ns: Option<Whole>,
    ) -> PyResult<()> {
        let (tier, quota) = (self.known(tier)?, parse(quota)?);
        let changed = py.detach(|| match at_ns {
            None => self.table.set_rule(tier, quota),
            Some(at_ns) => self.table.set_rule_at(tier, quota, at_ns.time()),
        });
        changed.map_err(|error| match error.kind() {
            ErrorKind::Mismatch => PyValueError::new_err(error.to_string()),
            _ => host_error(error),
        })
    }

    /// Refuse `key` in every tier for `seconds`, or until `unban`. A reset does not lift it.
    ///
    /// Even a take of zero permits is refused, and waits give up on a ban that has no end. It is a
    /// `RuntimeError` if other bans leave no room, which takes more of them than the capacity.
    #[pyo3(signature = (key, seconds = None, *, at_ns = None))]
    fn ban(
        &self,
        key: &Bound<'_, PyAny>,
        seconds: Option<f64>,
        at_ns: Option<Whole>,
    ) -> PyResult<()> {
        let now = self.time(at_ns);
        let until = end_after(seconds.unwrap_or(f64::INFINITY), now)?;
        let banned = self.table.ban_at(key_bytes(key)?, until, now);
        banned.map_err(|denied| PyRuntimeError::new_err(format!("cannot ban the key: {denied}")))
    }

    /// Lift `key`'s ban, if it has one.
    #[pyo3(signature = (key, *, at_ns = None))]
    fn unban(&self, key: &Bound<'_, PyAny>, at_ns: Option<Whole>) -> PyResult<()> {
        self.table.unban_at(key_bytes(key)?, self.time(at_ns));
        Ok(())
    }

    /// Read the table's clock, in Unix nanoseconds.
    fn now_ns(&self) -> u64 {
        self.table.now().as_nanos()
    }

    /// Wait until the disk has the table as it is now. Only a power cut loses what is not flushed.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.table.flush()).map_err(host_error)
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let keywords = [("path", path_to_pickle(self.table.path())?)].into_py_dict(py)?;
        keywords.set_item("evicting", self.is_evicting)?;
        (PyTuple::empty(py), keywords).into_pyobject(py)
    }
}

/// The calls of `penstock.Key` that do not wait.
#[pyclass(module = "penstock._native", frozen, subclass, extends = Permits)]
pub struct Key {
    table: Py<Table>,
    key: Py<PyBytes>,
    tier: usize,
}

#[pymethods]
impl Key {
    #[new]
    fn new(
        table: Py<Table>,
        key: &Bound<'_, PyAny>,
        tier: Whole,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (bytes, tier) = (key_bytes(key)?, table.get().known(tier)?);
        let source = Source::Key { table: Arc::clone(&table.get().table), key: bytes.into(), tier };
        let key = PyBytes::new(key.py(), bytes).unbind();
        Ok(PyClassInitializer::from(Permits(source)).add_subclass(Self { table, key, tier }))
    }

    fn __getnewargs__(&self) -> (&Py<Table>, &Py<PyBytes>, usize) {
        (&self.table, &self.key, self.tier)
    }
}
