//! How clients reach Warren, and who they are. AMQP and HTTP both come here, so each rule is written once.
//!
//! It must never know a front's insides, or what an HTTP route is.
//!
//! A [`Reception`] turns a socket into a stream with an [`Origin`], [`Logins`] says who is at its other end, and
//! a [`Dialer`] lets code in the same process act as that user through a [`Session`] with the node's front.

mod background;
mod login;
mod origin;
mod recent;
mod reception;
mod session;

pub use background::yield_to_shards;
pub use login::{Attempt, LoginError, Logins};
pub use origin::{Origin, TlsInfo};
pub use reception::{ClientCertificates, LoginName, ParkedTls, Reception, Stream, Tls, TlsFiles, TlsStream};
pub use session::{Dialer, Got, Published, Session, SessionError};
