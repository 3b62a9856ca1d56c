//! Stands in for `tls.rs` in a build without TLS, where no value of its type can exist.

use std::string::String;

use zookeeper_client::{Client, Connector, Error as Failure};

use crate::store::Error;
use crate::store::options::Options;

pub(super) enum Tls {}

impl Tls {
    pub(super) fn new(_: &Options, _: &[String]) -> Result<Self, Error> {
        Err(Error::invalid("TLS to ZooKeeper needs the feature `zookeeper-tls`"))
    }

    pub(super) async fn connect(&self, _: Connector, _: &str) -> Result<Client, Failure> {
        match *self {}
    }
}
