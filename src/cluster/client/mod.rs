//! How requests reach one API server: kubeconfigs, credentials, TLS and HTTP connections. Nothing
//! here knows what a request is for.

mod connections;
mod credential;
mod dial;
mod error;
mod exec;
pub mod kubeconfig;
mod lifetime;
mod oauth2;
mod proxy;
mod secret;
mod service_account;
mod tls;
mod transport;

pub use connections::{NotSent, ResponseBody, SendBy};
pub use exec::is_plugin_asking;
pub use lifetime::Lifetime;
pub use secret::{KubeconfigSecret, Renewal};
pub use transport::{Origin, Transport};
