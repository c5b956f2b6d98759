//! Why the controller stopped.

use std::io;
use std::net::SocketAddrV4;
use std::path::PathBuf;

use chelate::config::FrontPort;

use crate::Unfit;

/// Why the controller stopped. Each message names the cure.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    /// Nothing answers at the gRPC address.
    #[error("cannot reach BF Runtime at {0}: {1}; start bf_switchd, or correct tofino.grpc")]
    Unreachable(SocketAddrV4, String),
    /// The server does not let this client use the program.
    #[error(
        "the switch does not offer the program `chelate`: {0}; load it as docs/tofino.md says, \
         and stop any other BF Runtime client, such as another `chelate tofino`"
    )]
    NoProgram(String),
    /// A request failed.
    #[error("cannot {doing}: {cause}; {cure}")]
    Request {
        /// What was asked.
        doing: String,
        /// The server's answer.
        cause: String,
        /// What to try.
        cure: &'static str,
    },
    /// The group does not fit the chip as it is cabled.
    #[error(transparent)]
    Unfit(#[from] Unfit),
    /// The controller's address cannot be used.
    #[error(
        "controller.address: cannot use {0}: {1}; give that IP address to the interface that is \
         cabled to the switch, bring it up, and stop any program that has the UDP port"
    )]
    Socket(SocketAddrV4, io::Error),
    /// No frame comes back from the chip.
    #[error(
        "the chip does not answer on the controller's cable; check that it ends at {0} and has a \
         link, and that controller.mac is its interface's address"
    )]
    Silent(FrontPort),
    /// The switch serves a group, which going on would wipe.
    #[error(
        "the switch holds a group {0}, and it may be running; stop its nodes, then add --reset to \
         wipe it"
    )]
    Occupied(&'static str),
    /// The epoch has been started before, and the switch no longer has its state.
    #[error(
        "epoch {0} was started before, and the switch has lost its state, so a replica that still \
         runs would see slots given out twice; stop all nodes, then raise `epoch` or add --reset"
    )]
    StateLost(u32),
    /// A record of the controller's cannot be kept.
    #[error("cannot keep the controller's record in {0}: {1}; put the config where you can write")]
    Record(PathBuf, io::Error),
    /// The user stopped it before it had finished.
    #[error("interrupted")]
    Interrupted,
}
