//! The crate's wait step, for the loops in `penstock/_waiting.py`, which only sleep.

use std::time::Duration;

use penstock::Timestamp;
use penstock::plumbing::{self, Costs, Manner, Moment, Step};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::{Refusal, refusal};
use crate::permits::{CostList, with_costs};

/// One wait for all of `costs`, for at most `timeout` seconds from now.
#[pyclass(module = "penstock._native")]
pub struct Waiter {
    costs: CostList,
    deadline: Timestamp,
    waiter: plumbing::Waiter,
}

#[pymethods]
impl Waiter {
    #[new]
    fn new(costs: CostList, timeout: Option<f64>) -> PyResult<Self> {
        let seconds = timeout.unwrap_or(f64::INFINITY);
        if seconds.is_nan() || seconds < 0.0 {
            let message = format!("timeout cannot be negative or NaN: {seconds}");
            return Err(PyValueError::new_err(message));
        }
        let timeout = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        let deadline = with_costs(&costs, |costs| penstock::Limit::now(&Costs(costs))) + timeout;
        Ok(Self { costs, deadline, waiter: plumbing::Waiter::new(Manner::Takes) })
    }

    /// Try once. It tells how many seconds to sleep, or else `None` and the refusal, if any.
    fn step(&mut self) -> (Option<f64>, Option<Refusal>) {
        let step = with_costs(&self.costs, |costs| {
            let all = Costs(costs);
            self.waiter.step(&all, 1, Moment::read(&all), self.deadline)
        });
        match step {
            Step::Sleep(sleep) => (Some(sleep.length().as_secs_f64()), None),
            Step::Done(verdict) => (None, verdict.err().map(refusal)),
        }
    }

    /// The refusal, if it is known already that the permits will not come in time. It takes nothing.
    fn foresee(&self) -> Option<Refusal> {
        let verdict = with_costs(&self.costs, |costs| {
            plumbing::Waiter::foresee(&Costs(costs), 1, self.deadline)
        });
        verdict.err().map(refusal)
    }

    /// End the wait, so that other waiters no longer leave permits for it.
    fn leave(&mut self) {
        with_costs(&self.costs, |costs| self.waiter.leave(&Costs(costs)));
    }
}
