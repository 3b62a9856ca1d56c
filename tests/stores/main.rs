//! The stores on real servers: one suite that all three must pass, and the particulars of PostgreSQL
//! and ZooKeeper. Those of Redis are in `tests/redis`.

mod certificates;
mod conformance;
mod limiter;
mod postgres;
mod postgres_address;
mod postgres_roles;
mod relay;
mod servers;
mod zookeeper;
