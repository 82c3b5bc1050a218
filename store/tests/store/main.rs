//! The store against a simulated disk.

mod damage;
mod power_loss;
mod replica;
mod rig;
mod space;
