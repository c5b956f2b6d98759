//! A stand-in for a switch, to test the controller: the interpreter behind a BF Runtime server.
//!
//! It checks each request's names and widths against the compiler's schema. Like the real server,
//! it refuses to add an entry that exists or to change one that does not, and gives a counter's
//! value as of its last sync. Its board has cages 1 to 16 on one pipe and 17 to 33 on another, but
//! only one set of registers.

mod proto;
mod schema;
mod tables;

use std::convert::Infallible;
use std::error::Error;
use std::future::ready;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use chelate::config::FrontPort;
use tokio::runtime::{self, Runtime};
use tokio_stream::{StreamExt, once, pending};
use tonic::body::Body;
use tonic::codegen::http;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use self::proto::{
    BindRequest, Bytes, Empty, Program, Programs, ReadRequest, ReadResponse, StreamResponse,
    Subscribe, WriteRequest,
};
use self::tables::Tables;
use crate::interpreter::{Chip, Fault};
use crate::{Port, SCHEMA, Source};

/// What the chip's clock reads at the start: well into its upper half, as on a switch that has run
/// for days.
const STARTED_NANOSECONDS: u64 = 3 << 46;

/// A running stand-in. Dropping it stops its server.
pub struct StandIn {
    tables: Shared,
    address: SocketAddr,
    started: Instant,
    _server: Runtime,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Tables>>);

impl StandIn {
    /// Loads a program, and serves it on a free TCP port of the loopback address.
    pub fn start(source: &Source) -> Result<Self, Box<dyn Error>> {
        let tables = Shared(Arc::new(Mutex::new(Tables::new(Chip::load(source, 0)?))));
        let server = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let incoming =
            server.block_on(async { TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into()) })?;
        let (address, shared) = (incoming.local_addr()?, tables.clone());
        let service = service_fn(move |request| shared.clone().answer(request));
        server.spawn(
            Server::builder().serve_with_incoming(service, incoming.with_nodelay(Some(true))),
        );
        Ok(Self { tables, address, started: Instant::now(), _server: server })
    }

    /// Where its server listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The device port behind a name on its front panel.
    pub fn device_port(name: FrontPort) -> Option<Port> {
        tables::device_port(name)
    }

    /// Takes an Ethernet frame, and returns those that leave. A port that is not enabled carries
    /// none.
    pub fn process(&self, port: Port, packet: &[u8]) -> Result<Vec<(Port, Vec<u8>)>, Fault> {
        let mut tables = self.tables.lock();
        let enabled = tables.enabled();
        if !enabled.contains(&port) {
            return Ok(Vec::new());
        }
        let nanoseconds = STARTED_NANOSECONDS + self.started.elapsed().as_nanos() as u64;
        let mut sent = tables.chip.process(port, packet, nanoseconds)?;
        sent.retain(|(port, _)| enabled.contains(port));
        Ok(sent)
    }

    /// How often a port has been added, which on a real switch takes its link down for seconds.
    pub fn ports_added(&self) -> usize {
        self.tables.lock().ports_added
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().expect("no request has panicked")
    }

    async fn answer(
        self,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Infallible> {
        let method = request.uri().path().trim_start_matches("/bfrt_proto.BfRuntime/").to_owned();
        Ok(match &*method {
            "SetForwardingPipelineConfig" => call(request, bind).await,
            "GetForwardingPipelineConfig" => call(request, |_: Empty| Ok(programs())).await,
            "Write" => call(request, move |write| self.write(write)).await,
            "Read" => call(request, move |read| self.read(read)).await,
            "StreamChannel" => {
                let subscribe = service_fn(|_: Request<Streaming<Empty>>| {
                    let granted =
                        StreamResponse { subscribe: Some(Subscribe { status: Some(Empty {}) }) };
                    ready(Ok(Response::new(once(Ok(granted)).chain(pending()))))
                });
                Grpc::new(ProstCodec::default()).streaming(subscribe, request).await
            }
            _ => Status::unimplemented(method).into_http(),
        })
    }

    fn write(&self, request: WriteRequest) -> Result<Empty, String> {
        let mut tables = self.lock();
        request.updates.into_iter().try_for_each(|update| tables.update(update)).map(|()| Empty {})
    }

    fn read(&self, request: ReadRequest) -> Result<ReadResponse, String> {
        let tables = self.lock();
        let found = request.entities.into_iter().map(|entity| tables.read(entity));
        Ok(ReadResponse { entities: found.collect::<Result<Vec<_>, _>>()?.concat() })
    }
}

/// Answers with one message, which is also how a stream of one looks.
async fn call<Q, A>(
    request: http::Request<Body>,
    answer: impl Fn(Q) -> Result<A, String>,
) -> http::Response<Body>
where
    Q: prost::Message + Default + 'static,
    A: prost::Message + 'static,
{
    let service = service_fn(move |request: Request<Q>| {
        ready(answer(request.into_inner()).map(Response::new).map_err(Status::invalid_argument))
    });
    Grpc::new(ProstCodec::default()).unary(service, request).await
}

fn bind(request: BindRequest) -> Result<Empty, String> {
    match &request.programs[..] {
        [program] if program.name == Source::NAME => Ok(Empty {}),
        _ => Err("no such program is loaded".into()),
    }
}

fn programs() -> Programs {
    Programs {
        programs: vec![Program { name: Source::NAME.into(), schema: SCHEMA.into() }],
        fixed: Some(Bytes { value: schema::FIXED.as_bytes().into() }),
    }
}
