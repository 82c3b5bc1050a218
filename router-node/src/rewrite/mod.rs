//! The two cases in which a router changes a message. Each gives the same bytes every time, so a retry is harmless.

pub(crate) mod copies;
pub(crate) mod death;

/// Working space for the parts of a new record.
#[derive(Default)]
pub(crate) struct Scratch {
    address: Vec<u8>,
    hidden_keys: Vec<u8>,
    properties: Vec<u8>,
}

impl Scratch {
    fn clear(&mut self) {
        self.address.clear();
        self.hidden_keys.clear();
        self.properties.clear();
    }
}
