//! `penstock._native`: every call that does not wait. The waits are in `penstock/_waiting.py`.
//!
//! Doc comments on the classes and their methods are Python's docstrings.

mod convert;
mod limit;
mod permits;
mod table;
mod waiter;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::limit::Limit;
    #[pymodule_export]
    use crate::permits::{Permits, Usage, try_acquire_all};
    #[pymodule_export]
    use crate::table::{Key, Table};
    #[pymodule_export]
    use crate::waiter::Waiter;
}
